#include "apps/common/engine_flags.hpp"

#include <CLI/CLI.hpp>

#include "graph/log.hpp"

namespace troupe {
namespace {

void add_trace_flags(CLI::App& command, TraceOptions& trace) {
  CLI::Option* file =
      command.add_option("--trace", trace.path, "Record every message, for troupe-trace")
          ->group("Tracing")
          ->check([](const std::string& path) { return path.empty() ? "it needs a name" : ""; })
          ->type_name("FILE");
  // A program that keeps a ring in memory by default has a use for these without a file.
  const auto detail = [&](CLI::Option* option) {
    return (trace.keep == 0 ? option->needs(file) : option)->group("Tracing");
  };
  detail(command.add_option_function<std::string>(
             "--trace-values",
             [&](const std::string& which) {
               using enum TraceOptions::Values;
               trace.values = which == "all" ? all : (which == "inputs" ? inputs : none);
             },
             "Store each run's inputs and outputs, for replay, or all tensors, for diff"))
      ->check(CLI::IsMember({"none", "inputs", "all"}))
      ->type_name("");
  detail(command.add_option("--trace-every", trace.every, "Record one run in N"))
      ->check(CLI::Range(size_t{0}, size_t{UINT32_MAX}).description(""))
      ->type_name("N");
  CLI::Option* keep =
      detail(
          command.add_option("--trace-keep", trace.keep,
                             "Keep only the latest N runs, and the latest N failed or slow ones"))
          ->check(CLI::Range(size_t{1}, size_t{1'000'000}).description(""))
          ->type_name("N");
  CLI::Option* slow = detail(command.add_option_function<double>(
      "--trace-slow-ms",
      [&](double ms) { trace.slow = std::chrono::nanoseconds(static_cast<int64_t>(ms * 1e6)); },
      "What --trace-keep counts as slow"));
  slow->check([](const std::string& text) {
        double ms = 0;
        return CLI::detail::lexical_cast(text, ms) && ms >= 0 && ms <= 1e9
                   ? ""
                   : "it must be a number of milliseconds";
      })
      ->type_name("MS");
  if (trace.keep == 0) slow->needs(keep);
}

}  // namespace

void add_engine_flags(CLI::App& command, EngineOptions& engine) {
  const auto group = [](CLI::Option* option) { return option->group("Engine"); };
  group(command.add_option("--threads", engine.threads,
                           "Threads that compute (default: the usable cores)"))
      ->check(CLI::Range(size_t{1}, limits::threads).description(""))
      ->type_name("N");
  const std::map<std::string, double> units{
      {"B", 1},        {"KB", 1e3},     {"MB", 1e6},    {"GB", 1e9},     {"TB", 1e12},
      {"K", 0x1p10},   {"KiB", 0x1p10}, {"M", 0x1p20},  {"MiB", 0x1p20}, {"G", 0x1p30},
      {"GiB", 0x1p30}, {"T", 0x1p40},   {"TiB", 0x1p40}};
  group(command.add_option_function<double>(
            "--memory-budget",
            [&](double bytes) { engine.memory_budget = static_cast<size_t>(bytes); },
            "Limit on weights and activations together, such as 512MiB"))
      ->transform(CLI::AsNumberWithUnit(units).description(""))
      ->check([](const std::string& bytes) {
        return std::stod(bytes) >= 1 && std::stod(bytes) < 0x1p62 ? ""
                                                                  : "it must be a positive size";
      })
      ->type_name("SIZE");
  group(command.add_option("--precision", "Arithmetic to use"))
      ->check(CLI::IsMember({"fp32"}))
      ->type_name("");
  group(command.add_flag_callback(
      "--no-reuse", [&] { engine.reuse = false; }, "Give every intermediate its own memory"));
  group(command.add_flag_callback(
      "--no-fuse", [&] { engine.fuse = false; }, "Run each operator as a node of its own"));
  group(command.add_flag("--sequential", engine.sequential, "Run one branch at a time"));
  group(command.add_option_function<std::string>("--log-level", set_log_level,
                                                 "How much to write to standard error"))
      ->check(CLI::IsMember({"trace", "debug", "info", "warn", "error", "off"}))
      ->type_name("");
  group(command.add_flag("--check-finite", engine.check_finite,
                         "Stop at the first node that makes a NaN or an infinity"));
  add_trace_flags(command, engine.trace);
}

}  // namespace troupe
