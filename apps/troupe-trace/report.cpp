#include <cstdio>

#include "apps/common/files.hpp"
#include "apps/troupe-trace/commands.hpp"
#include "memory/output_file.hpp"

namespace troupe::trace {

void Report::finish() {
  if (!path_.empty()) return replace_file(path_, {text_});
  static_cast<void>(std::fwrite(text_.data(), 1, text_.size(), stdout));
  flush_output();
  text_.clear();
}

std::unique_ptr<const Trace> open_trace(const std::string& path, std::optional<uint64_t> run) {
  auto trace = std::make_unique<Trace>(path);
  if (trace->cut)
    fmt::print(stderr, "{} was cut short, or is still being written; reading up to the cut\n",
               path);
  if (trace->dropped != 0) fmt::print(stderr, "{} lacks {} dropped events\n", path, trace->dropped);
  if (run) trace->keep_only(*run);
  return trace;
}

}  // namespace troupe::trace
