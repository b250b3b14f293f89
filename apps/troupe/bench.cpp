#include <algorithm>
#include <fstream>
#include <future>
#include <map>
#include <mutex>
#include <random>

#include "actors/message_log.hpp"
#include "apps/common/inputs.hpp"
#include "apps/common/json_values.hpp"
#include "apps/troupe/commands.hpp"
#include "memory/check.hpp"

namespace troupe {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

struct Timings {
  size_t runs = 0;
  double seconds = 0;
  /// A uniform sample of the latencies, so that a long benchmark does not grow.
  std::vector<double> sample_ms;

  [[nodiscard]] double percentile(double share) const {
    return sample_ms[static_cast<size_t>(share * static_cast<double>(sample_ms.size()))];
  }
};

/// Calls the model from each client until `seconds` have passed, and at least once.
Timings measure(const Predictor& predictor, const std::vector<Input>& inputs, size_t clients,
                double seconds, Observer* observer = nullptr) {
  const auto start = Clock::now();
  const auto client = [&] {
    const size_t capacity = std::max<size_t>(65536 / clients, 1024);
    std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): it only picks samples.
    Timings own;
    for (auto before = Clock::now();
         own.runs == 0 || milliseconds(before - start) < seconds * 1000;) {
      predictor.run(inputs, {.observer = observer});
      const auto after = Clock::now();
      const size_t slot = ++own.runs <= capacity ? own.runs - 1 : random() % own.runs;
      if (own.runs <= capacity) own.sample_ms.emplace_back();
      if (slot < capacity) own.sample_ms[slot] = milliseconds(after - before);
      before = after;
    }
    return own;
  };
  std::vector<std::future<Timings>> others;
  for (size_t i = 1; i < clients; ++i) others.push_back(std::async(std::launch::async, client));
  Timings all = client();
  for (auto& other : others) {
    const Timings theirs = other.get();
    all.runs += theirs.runs;
    all.sample_ms.insert(all.sample_ms.end(), theirs.sample_ms.begin(), theirs.sample_ms.end());
  }
  all.seconds = milliseconds(Clock::now() - start) / 1000;
  std::ranges::sort(all.sample_ms);
  return all;
}

class Profile final : public Observer {
 public:
  struct Row {
    std::string name;
    std::string_view type;
    double ms = 0;
    double calls = 0;
  };

  Interest interest(const RunInfo& /*run*/) override { return {.messages = true}; }

  // A coordinator's messages give its own time, where its scope would take in all that it forks.
  void handled(const Message& message, Context /*run*/) override {
    if (message.to == nullptr) return;
    const std::scoped_lock lock(mutex_);
    Row& row = totals_[message.to];
    row.ms += milliseconds(message.end - message.start);
    ++row.calls;
  }

  /// Means for one run, of each node or each type, slowest first.
  [[nodiscard]] std::vector<Row> rows(size_t runs, bool by_type) const {
    std::vector<Row> rows;
    for (const auto& [node, total] : totals_) {
      const std::string name = by_type ? std::string(node->type) : actor_name(*node);
      auto row = by_type ? std::ranges::find(rows, node->type, &Row::type) : rows.end();
      if (row == rows.end()) row = rows.insert(row, {name, node->type});
      row->ms += total.ms / static_cast<double>(runs);
      row->calls += total.calls / static_cast<double>(runs);
    }
    std::ranges::stable_sort(rows, std::greater{}, &Row::ms);
    return rows;
  }

 private:
  std::mutex mutex_;
  std::map<const NodeInfo*, Row> totals_;
};

std::string rows_as_json(const std::vector<Profile::Row>& rows) {
  std::string text;
  for (const auto& row : rows) {
    text += fmt::format(R"({}{{"name": {}, "type": {}, "ms": {:.6g}, "calls": {:.6g}}})",
                        text.empty() ? "" : ", ", json_string(row.name), json_string(row.type),
                        row.ms, row.calls);
  }
  return "[" + text + "]";
}

void print_rows(const std::vector<Profile::Row>& rows, bool by_type) {
  double total = 0;
  for (const auto& row : rows) total += row.ms;
  fmt::print("\n{:>10} {:>6} {:>6}  {:<20}{}\n", "ms a run", "share", "calls", "operator",
             by_type ? "" : "node");
  for (const auto& row : rows) {
    fmt::print("{:>10.4f} {:>5.1f}% {:>6.4g}  {:<20}{}\n", row.ms, 100 * row.ms / total, row.calls,
               row.type, by_type ? "" : row.name);
  }
}

/// `getrusage` would also count the process that started this one.
size_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  size_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace

void bench_command(const Arguments& arguments) {
  const auto start = Clock::now();
  const Engine engine(arguments.engine);
  const Predictor predictor = engine.compile(load_model(arguments));
  const double load_ms = milliseconds(Clock::now() - start);
  auto inputs = read_inputs(predictor.inputs(), arguments.inputs);
  invent_inputs(predictor.inputs(), arguments.shapes, true, inputs);

  const double first_ms = measure(predictor, inputs, 1, 0).percentile(0);
  measure(predictor, inputs, arguments.clients, std::min(arguments.seconds / 5, 0.5));
  const Timings timings = measure(predictor, inputs, arguments.clients, arguments.seconds);
  const double rate = static_cast<double>(timings.runs) / timings.seconds;
  // Nodes are timed apart from the runs above, which reading the clock would slow.
  Profile profile;
  const size_t profiled =
      arguments.per_node
          ? measure(predictor, inputs, arguments.clients, arguments.seconds / 2, &profile).runs
          : 0;
  engine.flush_trace();

  if (arguments.json) {
    fmt::print(
        R"({{"p50_ms": {:.6g}, "p99_ms": {:.6g}, "runs_per_second": {:.6g}, "load_ms": {:.6g}, )"
        R"("first_run_ms": {:.6g}, "peak_rss_bytes": {}, "runs": {}, "threads": {}, "clients": {})",
        timings.percentile(0.5), timings.percentile(0.99), rate, load_ms, first_ms,
        peak_resident_bytes(), timings.runs, engine.threads(), arguments.clients);
    if (arguments.per_node) {
      fmt::print(R"(, "nodes": {}, "operators": {})", rows_as_json(profile.rows(profiled, false)),
                 rows_as_json(profile.rows(profiled, true)));
    }
    return fmt::print("}}\n");
  }
  fmt::print("inputs      {}\n", describe(inputs));
  fmt::print("latency     {:.4g} ms median, {:.4g} ms at the 99th percentile\n",
             timings.percentile(0.5), timings.percentile(0.99));
  fmt::print("throughput  {:.1f} runs/s, over {} runs with {} thread(s) and {} client(s)\n", rate,
             timings.runs, engine.threads(), arguments.clients);
  fmt::print("start       {:.4g} ms to load, {:.4g} ms for the first run\n", load_ms, first_ms);
  fmt::print("memory      {} resident at the peak\n", format_bytes(peak_resident_bytes()));
  if (!arguments.per_node) return;
  print_rows(profile.rows(profiled, false), false);
  print_rows(profile.rows(profiled, true), true);
}

}  // namespace troupe
