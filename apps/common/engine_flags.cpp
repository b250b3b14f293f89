#include "apps/common/engine_flags.hpp"

#include <CLI/CLI.hpp>

#include "graph/log.hpp"

namespace troupe {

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
}

}  // namespace troupe
