// What each model has done, as Triton's statistics and as Prometheus metrics.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "apps/troupe-serve/http.hpp"
#include "apps/troupe-serve/meter.hpp"

namespace troupe::serve {

using Duration = std::chrono::nanoseconds;

/// Where one request's time went.
struct Timing {
  Duration total{};
  Duration decoding{};
  Duration queued{};
  Duration computed{};
  Duration encoding{};
  int64_t rows = 0;
};

/// Prometheus text, in which the samples of one metric stand together in whatever order they come.
class Metrics {
 public:
  void add(std::string_view name, std::string_view type, std::string_view help,
           std::string_view samples);
  void gauge(std::string_view name, std::string_view help, size_t value,
             std::string_view labels = {});
  [[nodiscard]] std::string text() const;

 private:
  std::map<std::string_view, std::string> families_;
};

class Histogram {
 public:
  explicit Histogram(std::span<const double> bounds)
      : bounds_(bounds), counts_(bounds.size() + 1) {}
  void add(double value);
  void report(Metrics& metrics, std::string_view name, std::string_view help,
              std::string_view labels) const;

 private:
  std::span<const double> bounds_;
  std::vector<uint64_t> counts_;
  double sum_ = 0;
};

/// The books of one version of a model, which outlast its reloads. Thread-safe.
class Statistics {
 public:
  Statistics(std::string name, int64_t version, size_t max_requests, size_t max_bytes);

  void count_request(Status status, const Timing& timing);
  void count_run(int64_t rows, Duration time);

  /// One item of Triton's "model_stats".
  [[nodiscard]] std::string json() const;
  void report(Metrics& metrics, bool ready) const;

  const std::string name;
  const int64_t version;
  /// The requests that have been accepted and not yet answered, and their inputs.
  Meter requests;
  Meter bytes;

 private:
  struct Total {
    uint64_t count = 0;
    Duration time{};

    void add(Duration more) {
      ++count;
      time += more;
    }
    [[nodiscard]] std::string json() const;
  };

  mutable std::mutex mutex_;
  std::map<Status, uint64_t> statuses_;
  Total succeeded_, failed_, decoding_, queued_, computed_, encoding_;
  std::map<int64_t, Total> runs_by_rows_;
  uint64_t runs_ = 0;
  uint64_t rows_ = 0;
  std::chrono::system_clock::time_point latest_;
  Histogram latencies_, waits_, batch_rows_;
};

}  // namespace troupe::serve
