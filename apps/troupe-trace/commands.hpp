// The subcommands of `troupe-trace`. Each throws on failure, and otherwise returns the exit status.
#pragma once

#include "actors/engine.hpp"
#include "apps/troupe-trace/trace.hpp"
#include "memory/check.hpp"

namespace troupe::trace {

struct Arguments {
  std::string file;
  /// The second trace for `diff`, or the model for `replay`.
  std::string other;
  std::optional<uint64_t> run;
  std::string step;
  std::string actor;
  bool values = false;
  size_t top = 15;
  double tolerance = 1e-4;
  EngineOptions engine;
  bool json = false;
  std::string output;
};

/// Standard output, or a file that appears only once all of it is written.
class Report {
 public:
  explicit Report(std::string path) : path_(std::move(path)) {}

  template <class... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(text_), format, std::forward<Args>(args)...);
    if (path_.empty() && text_.size() > 65536) finish();
  }

  void finish();

 private:
  std::string path_;
  std::string text_;
};

/// Reads a trace, and warns if any of it is missing.
std::unique_ptr<const Trace> open_trace(const std::string& path, std::optional<uint64_t> run);

int show_command(const Trace& trace, const Arguments& arguments, Report& report);
int stats_command(const Trace& trace, const Arguments& arguments, Report& report);
int view_command(const Trace& trace, const Arguments& arguments, Report& report);
int export_command(const Trace& trace, const Arguments& arguments, Report& report);
int replay_command(const Trace& trace, const Arguments& arguments, Report& report);
int diff_command(const Trace& trace, const Arguments& arguments, Report& report);

}  // namespace troupe::trace
