// Tensors are matched by name within matching frames, so traces of differently fused or slightly
// changed models can be compared where they still have tensors in common.
#include <fmt/format.h>

#include <cmath>

#include "apps/common/program.hpp"
#include "apps/troupe-trace/analysis.hpp"
#include "apps/troupe-trace/commands.hpp"
#include "apps/troupe-trace/difference.hpp"

namespace troupe::trace {
namespace {

/// Gives equal numbers to things that hold the same place in two runs: the same name within the
/// same parent, and as many earlier ones of that name.
class Places {
 public:
  void start_run() { seen_.clear(); }

  size_t number(size_t parent, const std::string& name) {
    const size_t earlier = seen_[{parent, name}]++;
    return numbers_.try_emplace({parent, name, earlier}, numbers_.size() + 1).first->second;
  }

 private:
  std::map<std::pair<size_t, std::string>, size_t> seen_;
  std::map<std::tuple<size_t, std::string, size_t>, size_t> numbers_;
};

struct Item {
  size_t place;
  /// Null for one of the run's own inputs and outputs.
  const Event* event;
  std::string_view role;
  std::string_view name;
  const Stored* stored;
};

/// The run's values, each after all that it was computed from.
std::vector<Item> items_of(const Run& run, Places& places) {
  places.start_run();
  std::map<const Frame*, size_t> frames;
  for (const auto& [id, frame] : run.frames) {
    if (frame.parent == nullptr || frame.coordinator == nullptr) continue;
    const auto name = fmt::format("frame {} {} {}", frame.coordinator->step,
                                  frame.coordinator->label, frame.name);
    frames[&frame] = places.number(frames[frame.parent], name);
  }
  std::vector<Item> items;
  const auto add = [&](const Event* event, std::string_view role, const std::string& name,
                       const Stored* stored) {
    if (stored == nullptr) return;
    const size_t frame = event != nullptr ? frames[event->frame] : 0;
    items.push_back(
        {places.number(frame, fmt::format("{} {}", role, name)), event, role, name, stored});
  };
  for (size_t i = 0; i < run.model->inputs.size(); ++i)
    add(nullptr, "input", run.model->inputs[i], run.stored(Role::run_input, 0, i));
  for (const Event& event : run.events) {
    for (size_t i = 0; event.to != nullptr && i < event.to->outputs.size(); ++i)
      add(&event, "tensor", event.to->outputs[i], run.stored(Role::node_output, event.id, i));
  }
  for (size_t i = 0; i < run.model->outputs.size(); ++i)
    add(nullptr, "output", run.model->outputs[i], run.stored(Role::run_output, 0, i));
  return items;
}

struct Comparison {
  size_t compared = 0;
  size_t differing = 0;
  /// The largest that is within the tolerance.
  double tolerated = 0;
  std::optional<Item> first;
  Difference difference;
};

Comparison compare_runs(const Trace& a, const Run& ours, const Trace& b, const Run& theirs,
                        double tolerance) {
  Places places;
  std::map<size_t, const Stored*> others;
  for (const Item& item : items_of(theirs, places)) others[item.place] = item.stored;
  Comparison result;
  for (const Item& item : items_of(ours, places)) {
    const auto other = others.find(item.place);
    if (other == others.end()) continue;
    ++result.compared;
    Difference difference = compare(a.read(*item.stored), b.read(*other->second));
    if (difference.share <= tolerance) {
      result.tolerated = std::max(result.tolerated, difference.share);
    } else if (result.differing++ == 0) {
      result.first = item;
      result.difference = std::move(difference);
    }
  }
  if (!result.first && ours.error.empty() != theirs.error.empty()) {
    result.difference = {
        INFINITY, INFINITY,
        fmt::format("it failed only in {}: {}", ours.error.empty() ? b.path : a.path,
                    printable(ours.error + theirs.error))};
  }
  return result;
}

void print_json(const Run& run, const Comparison& result, Report& report) {
  const Event* event = result.first ? result.first->event : nullptr;
  report.print(R"({{"run": {}, "agrees": {}, "compared": {}, "differing": {}, "node": {}, )"
               R"("fused": {}, "tensor": {}, {}}})"
               "\n",
               run.id, result.difference.share == 0, result.compared, result.differing,
               event != nullptr ? json_text(event->receiver()) : "null",
               event != nullptr ? json_list(event->to->absorbed, json_text) : "[]",
               result.first ? json_text(result.first->name) : "null", result.difference.as_json());
}

void print_text(const Run& run, const Comparison& result, Report& report) {
  report.print("run {}: ", run.id);
  if (result.difference.share == 0) {
    return report.print("all {} tensors in common agree {}\n", result.compared,
                        result.tolerated == 0
                            ? "exactly"
                            : fmt::format("to {:.3g} of their magnitude", result.tolerated));
  }
  if (!result.first) return report.print("{}\n", result.difference.text);
  const Item& item = *result.first;
  if (item.event == nullptr) {
    report.print("the first difference is in an {} of the run\n", item.role);
  } else {
    const auto& fused = item.event->to->absorbed;
    report.print("the first node that differs is {}\n", item.event->receiver());
    if (!fused.empty()) report.print("  it was fused with {}\n", fmt::join(fused, ", "));
  }
  report.print("  \"{}\" differs {}\n", printable(item.name), result.difference.text);
  report.print("  {} of the {} tensors in common differ\n", result.differing, result.compared);
}

void require_values(const Trace& trace) {
  bool any = false;
  bool nodes = false;
  for (const auto& [id, run] : trace.runs) {
    any = any || !run.values.empty();
    nodes = nodes || run.values.lower_bound({Role::node_output, 0, 0}) != run.values.end();
  }
  if (!any) fail("{} has no values; record it with --trace-values all", trace.path);
  if (!nodes)
    fmt::print(stderr, "{} has only inputs and outputs; --trace-values all names nodes\n",
               trace.path);
}

}  // namespace

int diff_command(const Trace& trace, const Arguments& arguments, Report& report) {
  auto other = open_trace(arguments.other, std::nullopt);
  // One run out of many can be compared with a trace of that run alone, as a replay makes.
  if (arguments.run && other->runs.size() != 1) other = open_trace(arguments.other, arguments.run);
  require_values(trace);
  require_values(*other);
  if (trace.runs.size() != other->runs.size()) {
    fail("{} has {} runs and {} has {}; choose one with --run", trace.path, trace.runs.size(),
         other->path, other->runs.size());
  }
  bool agrees = true;
  auto theirs = other->runs.begin();
  for (const auto& [id, run] : trace.runs) {
    const auto result = compare_runs(trace, run, *other, (theirs++)->second, arguments.tolerance);
    if (result.compared == 0 && result.difference.share == 0)
      fail("run {} has no tensor's name in common with its counterpart", id);
    (arguments.json ? print_json : print_text)(run, result, report);
    agrees = agrees && result.difference.share == 0;
  }
  return agrees ? 0 : exit_failed;
}

}  // namespace troupe::trace
