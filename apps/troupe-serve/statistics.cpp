#include "apps/troupe-serve/statistics.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "apps/common/json_values.hpp"
#include "apps/troupe-serve/limits.hpp"

namespace troupe::serve {
namespace {

constexpr double second_bounds[] = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005,
                                    0.01,   0.025,   0.05,   0.1,   0.25,   0.5,
                                    1,      2.5,     5,      10,    30,     60};
constexpr double row_bounds[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096, 16384};

double seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

std::string label_text(std::string_view text) {
  std::string escaped;
  const bool valid = is_utf8(text);
  for (char c : text) {
    if (!valid && static_cast<uint8_t>(c) > 127) c = '?';
    if (c == '\\' || c == '"' || c == '\n') escaped += '\\';
    escaped += c == '\n' ? 'n' : c;
  }
  return escaped;
}

}  // namespace

void Metrics::add(std::string_view name, std::string_view type, std::string_view help,
                  std::string_view samples) {
  std::string& family = families_[name];
  if (family.empty()) family = fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  family += samples;
}

void Metrics::gauge(std::string_view name, std::string_view help, size_t value,
                    std::string_view labels) {
  add(name, "gauge", help,
      labels.empty() ? fmt::format("{} {}\n", name, value)
                     : fmt::format("{}{{{}}} {}\n", name, labels, value));
}

std::string Metrics::text() const {
  std::string text;
  for (const auto& [name, family] : families_) text += family;
  return text;
}

void Histogram::add(double value) {
  ++counts_[static_cast<size_t>(std::ranges::lower_bound(bounds_, value) - bounds_.begin())];
  sum_ += value;
}

void Histogram::report(Metrics& metrics, std::string_view name, std::string_view help,
                       std::string_view labels) const {
  std::string samples;
  uint64_t count = 0;
  for (size_t i = 0; i < counts_.size(); ++i) {
    count += counts_[i];
    samples += fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", name, labels,
                           i < bounds_.size() ? fmt::to_string(bounds_[i]) : "+Inf", count);
  }
  samples += fmt::format("{0}_sum{{{1}}} {2}\n{0}_count{{{1}}} {3}\n", name, labels, sum_, count);
  metrics.add(name, "histogram", help, samples);
}

std::string Statistics::Total::json() const {
  return fmt::format(R"({{"count":{},"ns":{}}})", count, time.count());
}

Statistics::Statistics(std::string model_name, int64_t model_version, size_t max_requests,
                       size_t max_bytes)
    : name(std::move(model_name)),
      version(model_version),
      requests(max_requests),
      bytes(max_bytes),
      statuses_{{Status::ok, 0}},
      latencies_(second_bounds),
      waits_(second_bounds),
      batch_rows_(row_bounds) {}

void Statistics::count_request(Status status, const Timing& timing) {
  const std::scoped_lock lock(mutex_);
  ++statuses_[status];
  latest_ = std::chrono::system_clock::now();
  if (status != Status::ok) return failed_.add(timing.total);
  succeeded_.add(timing.total);
  decoding_.add(timing.decoding);
  queued_.add(timing.queued);
  computed_.add(timing.computed);
  encoding_.add(timing.encoding);
  rows_ += static_cast<uint64_t>(timing.rows);
  latencies_.add(seconds(timing.total));
  waits_.add(seconds(timing.queued));
}

void Statistics::count_run(int64_t rows, Duration time) {
  const std::scoped_lock lock(mutex_);
  ++runs_;
  batch_rows_.add(static_cast<double>(rows));
  if (runs_by_rows_.size() < limits::batch_sizes || runs_by_rows_.contains(rows))
    runs_by_rows_[rows].add(time);
}

std::string Statistics::json() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> batches;
  batches.reserve(runs_by_rows_.size());
  for (const auto& [rows, runs] : runs_by_rows_) {
    batches.push_back(fmt::format(
        R"({{"batch_size":{0},"compute_input":{1},"compute_infer":{2},"compute_output":{1}}})",
        rows, Total{runs.count}.json(), runs.json()));
  }
  return fmt::format(
      R"({{"name":{0},"version":"{1}","last_inference":{2},"inference_count":{3},)"
      R"("execution_count":{4},"inference_stats":{{"success":{5},"fail":{6},"queue":{7},)"
      R"("compute_input":{8},"compute_infer":{9},"compute_output":{10},"cache_hit":{11},)"
      R"("cache_miss":{11}}},"batch_stats":[{12}]}})",
      json_string(name), version, latest_.time_since_epoch() / std::chrono::milliseconds(1), rows_,
      runs_, succeeded_.json(), failed_.json(), queued_.json(), decoding_.json(), computed_.json(),
      encoding_.json(), Total{}.json(), fmt::join(batches, ","));
}

void Statistics::report(Metrics& metrics, bool ready) const {
  const std::string labels = fmt::format(R"(model="{}",version="{}")", label_text(name), version);
  metrics.gauge("troupe_model_ready", "Whether the model is being served.", ready ? 1 : 0, labels);
  metrics.gauge("troupe_pending_requests", "Requests accepted and not yet answered.",
                requests.used(), labels);
  const std::scoped_lock lock(mutex_);
  for (const auto& [status, count] : statuses_) {
    metrics.add("troupe_requests_total", "counter", "Inference requests, by HTTP status.",
                fmt::format("troupe_requests_total{{{},code=\"{}\"}} {}\n", labels,
                            static_cast<int>(status), count));
  }
  latencies_.report(metrics, "troupe_request_seconds",
                    "From a successful request's last byte to its response.", labels);
  waits_.report(metrics, "troupe_queue_seconds", "How long a successful request waited to run.",
                labels);
  batch_rows_.report(metrics, "troupe_batch_rows", "Rows in each run.", labels);
}

}  // namespace troupe::serve
