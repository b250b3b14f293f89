#include <fmt/format.h>

#include "actors/message_log.hpp"
#include "apps/troupe-trace/analysis.hpp"
#include "apps/troupe-trace/commands.hpp"

namespace troupe::trace {
namespace {

struct Row {
  std::string name;
  const Node* node = nullptr;
  double waiting = 0;
  double computing = 0;
  double messages = 0;
};

/// Times summed by name, in order of first appearance.
class Table {
 public:
  /// Returns the row's position.
  size_t add(const std::string& name, const Event& event, const Node* node = nullptr) {
    const size_t position = positions_.try_emplace({name, node}, rows_.size()).first->second;
    if (position == rows_.size()) rows_.push_back({name, node});
    Row& row = rows_[position];
    row.waiting += static_cast<double>(event.start - event.sent);
    row.computing += static_cast<double>(event.end - event.start);
    ++row.messages;
    return position;
  }

  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }

  /// Means over `runs`, with the most computing first.
  [[nodiscard]] std::vector<Row> ranked(size_t runs) const {
    std::vector<Row> rows = rows_;
    for (Row& row : rows) {
      for (double* sum : {&row.waiting, &row.computing, &row.messages})
        *sum /= static_cast<double>(runs);
    }
    std::ranges::stable_sort(rows, std::greater{}, &Row::computing);
    return rows;
  }

 private:
  std::map<std::pair<std::string, const Node*>, size_t> positions_;
  std::vector<Row> rows_;
};

/// The frames that one coordinator forks, by name.
struct Ensemble {
  std::string name;
  Table members;
  /// In the current run: when a member's node starts (+1) or ends (-1), and which member.
  std::vector<std::tuple<int64_t, int, size_t>> changes;
  /// For how long at least one member was computing, and at least two.
  double busy = 0;
  double together = 0;

  [[nodiscard]] double overlap() const { return busy > 0 ? together / busy : 0; }

  void close_run() {
    std::ranges::sort(changes);
    std::map<size_t, int> active;
    int64_t before = 0;
    for (const auto& [time, change, member] : changes) {
      const auto elapsed = static_cast<double>(time - std::exchange(before, time));
      busy += active.empty() ? 0 : elapsed;
      together += active.size() > 1 ? elapsed : 0;
      active[member] += change;
      if (active[member] == 0) active.erase(member);
    }
    changes.clear();
  }
};

/// Of one model's runs.
struct Stats {
  explicit Stats(std::vector<const Run*> model_runs) : runs(std::move(model_runs)) {
    for (const Run* run : runs) {
      for (const Event& event : run->events) add(event);
      for (auto& [key, ensemble] : forks) ensemble.close_run();
      peak_arena = std::max(peak_arena, lease_history(*run).occupancy.peak_bytes());
      if (!run->error.empty()) failed.push_back(run);
      messages += run->events.size();
    }
    for (const auto& [key, ensemble] : forks) {
      if (ensemble.members.rows().size() > 1) ensembles.push_back(&ensemble);
    }
    std::ranges::stable_sort(runs, {}, duration);
    for (const Event* event : critical_path(slowest()))
      path.add(event->receiver(), *event, event->to);
  }

  static int64_t duration(const Run* run) { return run->end - run->start; }
  [[nodiscard]] const Run& slowest() const { return *runs.back(); }
  [[nodiscard]] int64_t median() const { return duration(runs[(runs.size() - 1) / 2]); }

  void add(const Event& event) {
    nodes.add(event.receiver(), event, event.to);
    if (event.to == nullptr) return;
    if (!event.to->step.empty()) steps.add(event.to->step, event);
    for (const Frame* frame = event.frame; frame->parent != nullptr; frame = frame->parent) {
      const Node* coordinator = frame->coordinator;
      if (frame->name.empty() || coordinator == nullptr) continue;
      const auto [entry, added] = forks.try_emplace({coordinator->number, frame->parent->member});
      Ensemble& ensemble = entry->second;
      if (added)
        ensemble.name = actor_name(coordinator->step, frame->parent->member, coordinator->label);
      const size_t member = ensemble.members.add(frame->name, event);
      if (event.start == event.end) continue;
      ensemble.changes.insert(ensemble.changes.end(),
                              {{event.start, 1, member}, {event.end, -1, member}});
    }
  }

  std::vector<const Run*> runs;  // The slowest last.
  std::vector<const Run*> failed;
  size_t messages = 0;
  size_t peak_arena = 0;
  Table steps;
  Table nodes;
  Table path;
  std::map<std::pair<size_t, std::string>, Ensemble> forks;
  std::vector<const Ensemble*> ensembles;
};

std::string row_as_json(const Row& row) {
  return fmt::format(
      R"({{"name": {}, "waiting_ns": {:.0f}, "computing_ns": {:.0f}, "messages": {:.6g}{}}})",
      json_text(row.name), row.waiting, row.computing, row.messages,
      row.node == nullptr
          ? ""
          : fmt::format(R"(, "operator": {}, "fused": {})", json_text(row.node->type),
                        json_list(row.node->absorbed, json_text)));
}

void print_json(const Trace& trace, const Stats& stats, Report& report) {
  const size_t runs = stats.runs.size();
  const auto ensemble_as_json = [&](const Ensemble* ensemble) {
    const auto members = ensemble->members.ranked(runs);
    return fmt::format(R"({{"name": {}, "overlap": {:.4f}, "slowest_member": {}, "members": {}}})",
                       json_text(ensemble->name), ensemble->overlap(), json_text(members[0].name),
                       json_list(members, row_as_json));
  };
  const auto failure_as_json = [](const Run* run) {
    return fmt::format(R"({{"run": {}, "error": {}}})", run->id, json_text(run->error));
  };
  report.print(
      R"({{"model": {}, "runs": {}, "messages": {}, "dropped": {}, "cut": {}, "failures": {}, )"
      R"("median_ns": {}, "slowest_ns": {}, "slowest_run": {}, "peak_arena_bytes": {}, )"
      R"("steps": {}, "ensembles": {}, "nodes": {}, "critical_path": {}}})"
      "\n",
      json_text(stats.slowest().model->path), runs, stats.messages, trace.dropped, trace.cut,
      json_list(stats.failed, failure_as_json), stats.median(), Stats::duration(&stats.slowest()),
      stats.slowest().id, stats.peak_arena, json_list(stats.steps.ranked(runs), row_as_json),
      json_list(stats.ensembles, ensemble_as_json),
      json_list(stats.nodes.ranked(runs), row_as_json), json_list(stats.path.rows(), row_as_json));
}

/// The `top` rows that computed for longest, and the one that waited longest, in the order given.
void print_table(std::string_view title, const std::vector<Row>& rows, size_t top, Report& report) {
  if (rows.empty()) return;
  double total = 0;
  std::vector<const Row*> shown;
  for (const Row& row : rows) {
    total += row.computing;
    shown.push_back(&row);
  }
  std::ranges::stable_sort(shown, std::greater{}, &Row::computing);
  shown.resize(std::min(top, shown.size()));
  const Row* patient = &*std::ranges::max_element(rows, {}, &Row::waiting);
  if (std::ranges::count(shown, patient) == 0 && patient->waiting > shown.back()->computing)
    shown.push_back(patient);
  std::ranges::sort(shown);
  report.print("{:>10} {:>6} {:>9} {:>9}  {}\n", "computing", "share", "waiting", "messages",
               title);
  for (const Row* row : shown) {
    const size_t fused = row->node != nullptr ? row->node->absorbed.size() : 0;
    report.print("{:>10} {:>5.1f}% {:>9} {:>9.5g}  {}{}\n", format_time(row->computing),
                 total > 0 ? 100 * row->computing / total : 0, format_time(row->waiting),
                 row->messages, row->name, fused != 0 ? fmt::format(" and {} fused", fused) : "");
  }
  if (shown.size() < rows.size())
    report.print("{:39}and {} more\n", "", rows.size() - shown.size());
}

void print_text(const Stats& stats, size_t top, Report& report) {
  const size_t runs = stats.runs.size();
  const Run& slowest = stats.slowest();
  const auto longest = format_time(static_cast<double>(Stats::duration(&slowest)));
  report.print("model       {}\n", printable(slowest.model->path));
  report.print("runs        {}, with {} messages; the tables give means for one run\n", runs,
               stats.messages);
  report.print("latency     {} median, {} at most\n",
               format_time(static_cast<double>(stats.median())), longest);
  report.print("peak arena  {} in one run\n", format_bytes(stats.peak_arena));
  for (const Run* run : std::span(stats.failed).first(std::min(top, stats.failed.size())))
    report.print("failed      run {}: {}\n", run->id, printable(run->error));
  if (stats.failed.size() > top) report.print("failed      {} more\n", stats.failed.size() - top);

  if (!stats.steps.rows().empty()) report.print("\n");
  print_table("step", stats.steps.ranked(runs), top, report);
  for (const Ensemble* ensemble : stats.ensembles) {
    const auto members = ensemble->members.ranked(runs);
    report.print("\n{}: the slowest member is {}, and members overlapped {:.0f}% of the time\n",
                 ensemble->name, members[0].name, 100 * ensemble->overlap());
    print_table("member", members, top, report);
  }
  report.print("\n");
  print_table("node", stats.nodes.ranked(runs), top, report);

  Row sum;
  for (const Row& row : stats.path.rows()) {
    sum.computing += row.computing;
    sum.waiting += row.waiting;
  }
  report.print("\ncritical path of run {}, the slowest: {} computing and {} waiting, of {}\n",
               slowest.id, format_time(sum.computing), format_time(sum.waiting), longest);
  print_table("node, in order", stats.path.rows(), top, report);
}

}  // namespace

int stats_command(const Trace& trace, const Arguments& arguments, Report& report) {
  if (trace.runs.empty()) fmt::print(stderr, "{} has no runs\n", trace.path);
  std::map<const RecordedModel*, std::vector<const Run*>> runs;
  for (const auto& [id, run] : trace.runs) runs[run.model].push_back(&run);
  std::string_view separator;
  for (const auto& [id, model] : trace.models) {
    if (!runs.contains(&model)) continue;
    const Stats stats(runs[&model]);
    if (!arguments.json) report.print("{}", std::exchange(separator, "\n\n"));
    arguments.json ? print_json(trace, stats, report) : print_text(stats, arguments.top, report);
  }
  return 0;
}

}  // namespace troupe::trace
