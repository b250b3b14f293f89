#include <CLI/CLI.hpp>

#include "apps/common/engine_flags.hpp"
#include "apps/common/program.hpp"
#include "apps/troupe-trace/commands.hpp"

namespace troupe::trace {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "troupe-trace " TROUPE_VERSION);
    app_.require_subcommand(0, 1);

    CLI::App& show = add("show", show_command, "List the messages in order", "a.trace --step vote");
    show.add_option("--step", arguments_.step, "Only messages to this step, or to steps in it")
        ->type_name("NAME");
    show.add_option("--actor", arguments_.actor,
                    "Only those whose sender or receiver has this text")
        ->type_name("TEXT");
    show.add_flag("--values", arguments_.values, "Also print the values that were stored");
    add_json(show);

    CLI::App& stats = add("stats", stats_command, "Show where the time went", "a.trace");
    stats.add_option("--top", arguments_.top, "How many rows each table has (default: 15)")
        ->check(CLI::Range(size_t{1}, size_t{UINT32_MAX}).description(""))
        ->type_name("N");
    add_json(stats);

    add("view", view_command, "Write a page to explore in a browser (default: TRACE's name, .html)",
        "a.trace -o a.html");
    add_json(add("export", export_command, "Write Chrome trace JSON, for Perfetto",
                 "a.trace -o a.json"));

    CLI::App& replay = add("replay", replay_command, "Run the requests again, and compare outputs",
                           "a.trace new.onnx --no-fuse");
    replay
        .add_option("MODEL,--model", arguments_.other, "What to run (default: the recorded file)")
        ->type_name("");
    add_comparison(replay);
    add_engine_flags(replay, arguments_.engine);

    CLI::App& diff = add("diff", diff_command, "Name the first node whose output differs",
                         "old.trace new.trace");
    diff.add_option("OTHER", arguments_.other, "The trace to compare it with")
        ->required()
        ->type_name("");
    add_comparison(diff);
  }

  int execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      if (chosen_ == nullptr)
        throw CLI::RequiredError("A command (show, stats, view, export, replay or diff)");
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : exit_bad_usage;
    }
    if (chosen_ == view_command && arguments_.output.empty())
      arguments_.output = std::filesystem::path(arguments_.file).replace_extension(".html");
    protect_inputs();
    Report report(arguments_.output);
    const int status = chosen_(*open_trace(arguments_.file, arguments_.run), arguments_, report);
    report.finish();
    if (chosen_ == view_command) fmt::print(stderr, "wrote {}\n", arguments_.output);
    return status;
  }

 private:
  using Command = int (*)(const Trace&, const Arguments&, Report&);

  CLI::App& add(const std::string& name, Command command, const std::string& purpose,
                const std::string& example) {
    CLI::App& parser = *app_.add_subcommand(name, purpose);
    parser.footer("Example:\n  troupe-trace " + name + " " + example);
    parser.add_option("TRACE", arguments_.file, "What --trace wrote")->required()->type_name("");
    parser.add_option("--run", arguments_.run, "Only this run")
        ->check(CLI::NonNegativeNumber.description(""))
        ->type_name("N");
    parser.add_option("-o,--output", arguments_.output, "Write to a file")->type_name("FILE");
    parser.callback([this, command] { chosen_ = command; });
    return parser;
  }

  void add_json(CLI::App& command) { command.add_flag("--json", arguments_.json, "Print JSON"); }

  void add_comparison(CLI::App& command) {
    command
        .add_option("--tolerance", arguments_.tolerance,
                    "The gap allowed, as a share of a tensor's largest magnitude (default: 1e-4)")
        ->check(within(0, 1e300))
        ->type_name("SHARE");
    add_json(command);
  }

  void protect_inputs() const {
    std::error_code ignored;
    for (const std::string& written : {arguments_.output, arguments_.engine.trace.path}) {
      for (const std::string& read : {arguments_.file, arguments_.other}) {
        if (std::filesystem::equivalent(written, read, ignored))
          fail("{} is an input, so it was not overwritten", written);
      }
    }
  }

  CLI::App app_{"troupe-trace reads the traces that --trace writes.", "troupe-trace"};
  Arguments arguments_;
  Command chosen_ = nullptr;
};

}  // namespace
}  // namespace troupe::trace

int main(int argc, char** argv) {
  return troupe::run_program([&] { return troupe::trace::CommandLine().execute(argc, argv); });
}
