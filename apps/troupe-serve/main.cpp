#include <CLI/CLI.hpp>
#include <csignal>

#include "actors/cpu.hpp"
#include "apps/common/engine_flags.hpp"
#include "apps/common/program.hpp"
#include "apps/troupe-serve/limits.hpp"
#include "apps/troupe-serve/rank.hpp"
#include "apps/troupe-serve/service.hpp"
#include "graph/log.hpp"
#include "memory/check.hpp"

namespace troupe::serve {
namespace {

constexpr size_t mebibyte = size_t{1} << 20;

struct Arguments {
  EngineOptions engine;
  ServerOptions server;
  ServiceOptions service;
  ShardFlags shards;
  std::optional<int64_t> rank;
  std::optional<std::filesystem::path> token_file;
};

void add_flags(CLI::App& app, Arguments& arguments) {
  const auto count = CLI::Range(size_t{1}, size_t{1} << 24).description("");
  ServerOptions& server = arguments.server;
  app.set_version_flag("--version", "troupe-serve " TROUPE_VERSION);
  app.footer("Example:\n  troupe-serve embed.yaml models/ --port 8000");
  app.add_option(
         "PATH", arguments.service.repository.paths,
         "An .onnx model, a .yaml pipeline, or a folder of them or of NAME/VERSION/model.onnx")
      ->required()
      ->type_name("");
  app.add_option("--host", server.host, "The address to listen on (default: 127.0.0.1)")
      ->check([](const std::string& host) { return host.empty() ? "it is empty" : ""; })
      ->type_name("ADDRESS");
  app.add_option("--port", server.port, "The port, or 0 for any free one (default: 8000)")
      ->check(CLI::Range(0, UINT16_MAX).description(""))
      ->type_name("N");
  app.add_flag("--allow-control", arguments.service.allow_control,
               "Let clients load and unload models, and control and read traces");
  app.add_option("--token-file", arguments.token_file,
                 "Require the bearer token in this file (default: $TROUPE_TOKEN, if it is set)")
      ->type_name("FILE");
  app.add_option("--max-queue", arguments.service.repository.max_queue,
                 "Unanswered requests that each model may hold (default: 1024)")
      ->check(count)
      ->type_name("N");
  app.add_option_function<size_t>(
         "--max-queue-mib", [&](size_t size) { server.max_queue_bytes = size * mebibyte; },
         "MiB of requests that the server may hold (default: 1024, or 1/16 of memory if less)")
      ->check(count)
      ->type_name("N");
  app.add_option("--max-connections", server.max_connections, "Open connections (default: 4096)")
      ->check(count)
      ->type_name("N");
  app.add_option_function<double>(
         "--client-timeout",
         [&](double time) { server.client_timeout = std::chrono::duration<double>(time); },
         "Seconds that a client has to send a request (default: 60)")
      ->check(within(1e-9, 1e6))
      ->type_name("S");
  add_engine_flags(app, arguments.engine);
  arguments.shards.add_to(app);
  app.add_option("--rank", arguments.rank,
                 "Instead of HTTP, answer other Troupe processes: for this rank's shards or, with "
                 "no plan, for the whole model")
      ->group("Ranks")
      ->check(CLI::Range(0, INT32_MAX).description(""))
      ->type_name("K")
      ->excludes("--ranks");
}

/// An empty token is an error, as it would otherwise leave the server open.
std::string read_token(const std::optional<std::filesystem::path>& file) {
  if (file) {
    std::vector<std::string> lines = read_lines(*file);
    std::erase(lines, "");
    if (lines.size() != 1) fail("{} must hold one line, the token", file->string());
    return lines[0];
  }
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
  const char* variable = std::getenv("TROUPE_TOKEN");
  if (variable == nullptr) return {};
  std::string token = CLI::detail::trim_copy(variable);
  if (token.empty()) fail("TROUPE_TOKEN is set, but empty");
  return token;
}

int execute(int argc, char** argv) {
  const size_t memory = usable_memory();
  Arguments arguments;
  arguments.engine.memory_budget = memory / 4 * 3;
  arguments.server.max_queue_bytes = std::min(arguments.server.max_queue_bytes, memory / 16);
  TraceOptions& trace = arguments.engine.trace;
  trace = {.every = 0, .keep = limits::traced_runs, .slow = limits::slow_run};
  set_log_level("info");
  CLI::App app("Serves ONNX models and pipelines over HTTP.", "troupe-serve");
  add_flags(app, arguments);
  try {
    app.parse(argc, argv);
    if ((arguments.rank || !arguments.shards.plan.empty()) &&
        arguments.service.repository.paths.size() != 1) {
      throw CLI::ValidationError("--rank and --plan are for one PATH");
    }
    // Nothing is recorded that nobody could read.
    if (trace.path.empty() && !arguments.service.allow_control) {
      if (trace.every != 0)
        throw CLI::RequiredError("With --trace-every, --trace FILE or --allow-control");
      trace = {};
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_bad_usage;
  }
  arguments.service.token = read_token(arguments.token_file);
  arguments.service.repository.load = std::bind_front(&ShardFlags::load, arguments.shards);
  // No one model can take all the room.
  arguments.service.repository.max_queue_bytes = arguments.server.max_queue_bytes / 2;

  // A log reader that has gone is no reason to stop.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  if (arguments.rank) {
    serve_rank(arguments.service.repository.paths[0], arguments.shards.plan, *arguments.rank,
               {arguments.server.host, arguments.server.port}, arguments.engine);
    return 0;
  }
  Server server(arguments.server);
  if (!server.is_loopback() && arguments.service.token.empty())
    log_warning("there is no token, so anyone who can reach " + server.url() + " may use it");
  Service(server, Engine(arguments.engine), std::move(arguments.service)).run();
  return 0;
}

}  // namespace
}  // namespace troupe::serve

int main(int argc, char** argv) {
  return troupe::run_program([&] { return troupe::serve::execute(argc, argv); });
}
