#include <CLI/CLI.hpp>

#include "apps/common/engine_flags.hpp"
#include "apps/common/files.hpp"
#include "apps/common/inputs.hpp"
#include "apps/common/program.hpp"
#include "apps/troupe/commands.hpp"
#include "memory/check.hpp"

namespace troupe {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "troupe " TROUPE_VERSION);
    app_.require_subcommand(0, 1);

    add_run();
    CLI::App& check =
        add("check", check_command, "List a model's inputs and outputs, or all its problems",
            "pipeline.yaml");
    check.add_flag("--dot", arguments_.dot, "Draw a pipeline, for Graphviz");
    add_fetch(check);

    CLI::App& exporter = add("export", export_command, "Write a pipeline as plain ONNX",
                             "pipeline.yaml -o model.onnx", false);
    exporter.add_option("-o,--output", arguments_.output, "The file or folder to write")
        ->required()
        ->type_name("PATH");
    add_fetch(exporter);

    CLI::App& shard = add("shard", shard_command, "Plan where embedding tables go",
                          "dlrm.onnx --device-type cpu --world-size 4 -o plan.json", false);
    shard.get_option("FILE")->description("An .onnx model, a pipeline, or a .yaml list of tables");
    arguments_.shard.add_to(shard);
    shard.add_option("-o,--output", arguments_.output, "Write the plan")->type_name("PLAN.json");
    add_json(shard);

    CLI::App& plan = add("plan", plan_command, "Show how a run's memory is laid out",
                         "model.onnx --shape image=1x3x224x224");
    add_inputs(plan);
    add_shapes(plan);
    add_fetch(plan);
    add_json(plan);

    CLI::App& bench = add("bench", bench_command, "Time a model",
                          "model.onnx --shape input_ids=1x128 --per-node");
    add_inputs(bench);
    add_shapes(bench);
    add_fetch(bench);
    bench.add_option("--seconds", arguments_.seconds, "How long to measure (default: 3)")
        ->check(within(1e-9, 1e6))
        ->type_name("S");
    bench
        .add_option("--clients", arguments_.clients,
                    "Threads that call the model at once (default: 1)")
        ->check(CLI::Range(size_t{1}, limits::threads).description(""))
        ->type_name("N");
    bench.add_flag("--per-node", arguments_.per_node, "Also time each node and operator type");
    add_json(bench);
  }

  int execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      if (chosen_ == nullptr)
        throw CLI::RequiredError("A command (run, check, export, shard, plan or bench)");
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : exit_bad_usage;
    }
    chosen_(arguments_);
    flush_output();
    return 0;
  }

 private:
  CLI::App& add(const std::string& name, void (*command)(const Arguments&),
                const std::string& purpose, const std::string& example, bool runs = true) {
    CLI::App& parser = *app_.add_subcommand(name, purpose);
    parser.footer("Example:\n  troupe " + name + " " + example);
    parser.add_option("FILE", arguments_.file, "An .onnx model or a .yaml pipeline")
        ->required()
        ->type_name("");
    parser.callback([this, command] { chosen_ = command; });
    if (runs) add_engine_flags(parser, arguments_.engine);
    if (runs) arguments_.ranks.add_to(parser);
    return parser;
  }

  void add_run() {
    CLI::App& run = add("run", run_command, "Run a model once, or on each row of a file",
                        "model.onnx -i x=@x.npy -o results\n"
                        "  troupe run pipeline.yaml --rows data.csv --keep id");
    add_inputs(run);
    add_fetch(run);
    CLI::Option* rows =
        run.add_option(
               "--rows", arguments_.rows,
               "Print a line of JSON for each row of a file, or of standard input if it is -")
            ->type_name("FILE");
    run.add_option("--rows-format", arguments_.rows_format, "By default, the file's name tells")
        ->transform(CLI::IsMember({"csv", "jsonl", "text"}, CLI::ignore_case))
        ->type_name("")
        ->needs(rows);
    run.add_option("--keep", arguments_.keep, "Copy a column of the rows to the output")
        ->allow_extra_args(false)
        ->type_name("COLUMN")
        ->needs(rows);
    run.add_option("-o,--output", arguments_.output, "Write each numeric output as DIR/NAME.npy")
        ->type_name("DIR")
        ->excludes(rows);
    add_json(run);
  }

  void add_fetch(CLI::App& command) {
    command
        .add_option("--fetch", arguments_.fetch,
                    "Compute only this output, intermediate tensor or STEP.OUTPUT")
        ->allow_extra_args(false)
        ->type_name("NAME");
  }

  void add_inputs(CLI::App& command) {
    command
        .add_option("-i,--input", arguments_.inputs,
                    "An input: @FILE (.npy, .pb, .json, or an image), JSON, or text")
        ->allow_extra_args(false)
        ->check(check_input_argument)
        ->type_name("NAME=VALUE");
  }

  void add_shapes(CLI::App& command) {
    command.add_option("--shape", arguments_.shapes, "The shape of an input to make up")
        ->allow_extra_args(false)
        ->check(check_shape_argument)
        ->type_name("NAME=1x3x224x224");
  }

  void add_json(CLI::App& command) { command.add_flag("--json", arguments_.json, "Print JSON"); }

  CLI::App app_{"Troupe runs ONNX models, and pipelines of them, on the CPU.", "troupe"};
  Arguments arguments_;
  void (*chosen_)(const Arguments&) = nullptr;
};

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  return troupe::run_program([&] { return troupe::CommandLine().execute(argc, argv); });
}
