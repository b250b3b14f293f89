#include "apps/common/engine_flags.hpp"

#include <CLI/CLI.hpp>

#include "graph/log.hpp"
#include "memory/check.hpp"
#include "models/load.hpp"
#include "models/shards/sharding.hpp"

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
  slow->check(within(0, 1e9))->type_name("MS");
  if (trace.keep == 0) slow->needs(keep);
}

void add_tls_flags(CLI::App& command, TlsOptions& tls) {
  const auto add = [&](const char* name, std::string& file, const char* purpose) {
    return command.add_option(name, file, purpose)->group("Ranks")->type_name("FILE");
  };
  CLI::Option* certificate =
      add("--tls-cert", tls.certificate, "This process's certificate, for calls between processes");
  CLI::Option* key = add("--tls-key", tls.key, "Its private key");
  CLI::Option* authority = add("--tls-ca", tls.authority,
                               "The authority that must have signed the others' certificates");
  certificate->needs(key);
  key->needs(authority);
  authority->needs(certificate);
}

}  // namespace

std::function<std::string(const std::string&)> within(double least, double most) {
  return [=](const std::string& text) {
    double number = 0;
    const bool fits = CLI::detail::lexical_cast(text, number) && number >= least && number <= most;
    return fits ? "" : fmt::format("it must be a number from {} to {}", least, most);
  };
}

CLI::Option* add_size_option(CLI::App& command, const std::string& name,
                             std::optional<size_t>& bytes, const std::string& purpose) {
  const std::map<std::string, double> units{
      {"B", 1},        {"KB", 1e3},     {"MB", 1e6},    {"GB", 1e9},     {"TB", 1e12},
      {"K", 0x1p10},   {"KiB", 0x1p10}, {"M", 0x1p20},  {"MiB", 0x1p20}, {"G", 0x1p30},
      {"GiB", 0x1p30}, {"T", 0x1p40},   {"TiB", 0x1p40}};
  return command
      .add_option_function<double>(
          name, [&](double size) { bytes = static_cast<size_t>(size); }, purpose)
      ->transform(CLI::AsNumberWithUnit(units).description(""))
      ->check(within(1, 1e18))
      ->type_name("SIZE");
}

void ShardFlags::add_to(CLI::App& command) {
  CLI::Option* file = command.add_option("--plan", plan, "A plan from troupe shard")
                          ->group("Ranks")
                          ->type_name("FILE");
  command.add_option("--ranks", ranks, "Where the plan's ranks listen, in order")
      ->group("Ranks")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("HOST:PORT,...")
      ->needs(file);
}

Model ShardFlags::load(const std::filesystem::path& path) const {
  if (plan.empty()) return troupe::load(path);
  const ShardPlan shards = load_shard_plan(plan);
  return with_ranks(troupe::load(path), shards, ranks);
}

void add_engine_flags(CLI::App& command, EngineOptions& engine) {
  const auto group = [](CLI::Option* option) { return option->group("Engine"); };
  group(command.add_option("--threads", engine.threads,
                           "Threads that compute (default: the usable cores)"))
      ->check(CLI::Range(size_t{1}, limits::threads).description(""))
      ->type_name("N");
  group(add_size_option(command, "--memory-budget", engine.memory_budget,
                        "Limit on weights and activations together, such as 512MiB"));
  group(command.add_option_function<std::string>(
            "--precision",
            [&](const std::string& name) { engine.precision = precision_named(name); },
            "With bf16, round the weights of matrix products (default: fp32)"))
      ->check(CLI::IsMember({"fp32", "bf16"}))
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
  add_tls_flags(command, engine.tls);
}

}  // namespace troupe
