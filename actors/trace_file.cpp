#include "actors/trace_file.hpp"

#include <fstream>

#include "actors/trace_format.hpp"
#include "memory/check.hpp"

namespace troupe::trace {

namespace fs = std::filesystem;

std::string header() { return fmt::format("{}{}\n", magic, version); }

void check_replaceable(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || fs::is_empty(path, ignored)) return;
  std::string start(magic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (start != magic) fail("{} is not a trace, so it was not overwritten", path.string());
}

OutputFile start(const fs::path& path, bool secret) {
  // A pipe is opened only once, as its reader stops when it is closed.
  if (is_stream(path)) return OutputFile(path, header());
  replace_file(path, {header()}, secret);
  return OutputFile(path);
}

}  // namespace troupe::trace
