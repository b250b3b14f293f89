#include <cmath>

#include "apps/common/program.hpp"
#include "apps/troupe-trace/analysis.hpp"
#include "apps/troupe-trace/commands.hpp"
#include "apps/troupe-trace/difference.hpp"
#include "models/load.hpp"

namespace troupe::trace {
namespace {

/// How one output, or with no name the run as a whole, came out.
struct Finding {
  std::string output;
  Difference difference;
};

/// Those that `predictor` takes, or nothing if the trace lacks any.
std::optional<std::vector<Input>> recorded_inputs(const Trace& trace, const Run& run,
                                                  const Predictor& predictor) {
  const auto& names = run.model->inputs;
  const auto takes = [&](const std::string& name) {
    return std::ranges::count(predictor.inputs(), name, &Port::name) != 0;
  };
  // Another export of the same model may call its inputs something else.
  const bool by_position = std::ranges::none_of(names, takes);
  std::vector<Input> inputs;
  for (size_t i = 0; i < names.size(); ++i) {
    const Stored* stored = run.stored(Role::run_input, 0, i);
    if (stored == nullptr) return std::nullopt;
    if (by_position || takes(names[i]))
      inputs.emplace_back(by_position ? "" : names[i], trace.read(*stored));
  }
  return inputs;
}

bool has_outputs(const Run& run) {
  const size_t count = run.error.empty() ? run.model->outputs.size() : 0;
  return run.finished && (count == 0 || run.stored(Role::run_output, 0, count - 1) != nullptr);
}

/// What follows the places in an error, which name the file and how its nodes were fused.
std::string_view cause_of(std::string_view error) { return error.substr(error.rfind(": ") + 1); }

std::vector<Finding> replay(const Trace& trace, const Run& run, const Predictor& predictor,
                            std::vector<Input> inputs) {
  Outputs outputs;
  try {
    outputs = predictor.run(std::move(inputs));
  } catch (const Error& error) {
    if (!run.error.empty() && cause_of(run.error) == cause_of(error.what()))
      return {{"", {0, 0, "it fails as it did: " + printable(error.what())}}};
    return {{"", {INFINITY, INFINITY, "it now fails: " + printable(error.what())}}};
  }
  if (!run.error.empty())
    return {{"", {INFINITY, INFINITY, "it no longer fails: " + printable(run.error)}}};

  const auto& names = run.model->outputs;
  const auto& ports = predictor.outputs();
  const auto position_of = [&](const std::string& name) {
    return static_cast<size_t>(std::ranges::find(ports, name, &Port::name) - ports.begin());
  };
  const bool by_position = std::ranges::all_of(
      names, [&](const std::string& name) { return position_of(name) == ports.size(); });
  std::vector<Finding> findings;
  for (size_t i = 0; i < names.size(); ++i) {
    const size_t position = by_position ? i : position_of(names[i]);
    const Stored* stored = run.stored(Role::run_output, 0, i);
    if (stored == nullptr) continue;
    findings.push_back(
        {printable(names[i]), position < ports.size()
                                  ? compare(trace.read(*stored), outputs.value(position))
                                  : Difference{INFINITY, INFINITY, "in that the model lacks it"}});
  }
  return findings;
}

/// Returns whether the run agrees.
bool print(const Run& run, const std::vector<Finding>& findings, const Arguments& arguments,
           Report& report) {
  double worst = 0;
  for (const Finding& finding : findings) worst = std::max(worst, finding.difference.share);
  const bool agrees = worst <= arguments.tolerance;
  if (arguments.json) {
    report.print(R"({{"run": {}, "agrees": {}, "outputs": {}}})"
                 "\n",
                 run.id, agrees, json_list(findings, [](const Finding& finding) {
                   return fmt::format(R"({{"name": {}, {}}})", json_text(finding.output),
                                      finding.difference.as_json());
                 }));
  } else if (findings.size() == 1 && findings[0].output.empty()) {
    report.print("run {}: {}\n", run.id, findings[0].difference.text);
  } else if (agrees) {
    report.print("run {}: the outputs agree {}\n", run.id,
                 worst == 0 ? "exactly" : fmt::format("to {:.3g} of their magnitude", worst));
  } else {
    for (const auto& [output, difference] : findings) {
      if (difference.share > arguments.tolerance)
        report.print("run {}: \"{}\" differs {}\n", run.id, output, difference.text);
    }
  }
  return agrees;
}

}  // namespace

int replay_command(const Trace& trace, const Arguments& arguments, Report& report) {
  const Engine engine(arguments.engine);
  std::map<std::string, Predictor> predictors;
  size_t replayed = 0;
  bool agrees = true;
  for (const auto& [id, run] : trace.runs) {
    if (run.values.empty()) continue;
    const std::string& path = arguments.other.empty() ? run.model->path : arguments.other;
    if (!predictors.contains(path)) predictors.emplace(path, engine.compile(load(path)));
    const Predictor& predictor = predictors.at(path);
    auto inputs = recorded_inputs(trace, run, predictor);
    if (!inputs) continue;
    ++replayed;
    if (has_outputs(run)) {
      agrees &= print(run, replay(trace, run, predictor, std::move(*inputs)), arguments, report);
      continue;
    }
    // The process may have died in this very run, which is a good reason to make it again.
    predictor.run(std::move(*inputs));
    print(run, {{"", {0, 0, "it ran, but the trace has no outputs to compare with"}}}, arguments,
          report);
  }
  if (replayed == 0) fail("{} has no inputs; record it with --trace-values inputs", trace.path);
  if (replayed < trace.runs.size())
    fmt::print(stderr, "{} runs lack their inputs, and were left out\n",
               trace.runs.size() - replayed);
  engine.flush_trace();
  return agrees ? 0 : exit_failed;
}

}  // namespace troupe::trace
