#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "actors/predictor.hpp"

namespace troupe {

struct BatchOptions {
  /// How many runs of the model may be under way at once. Requests wait, and are merged, only when
  /// all are taken. Slices of large requests take at most half of them.
  size_t lanes = 2;
  /// A batch grows until its run is expected to take this long ...
  std::chrono::nanoseconds run_time = std::chrono::milliseconds(50);
  /// ... but may always have this many rows, and never has more than `most_rows`.
  int64_t least_rows = 32;
  int64_t most_rows = 16384;
  /// A request fails as soon as its outputs are seen to be heading past this size.
  size_t answer_bytes = SIZE_MAX;
  /// Called on a worker after each run that succeeds.
  std::function<void(int64_t rows, std::chrono::nanoseconds time)> on_run;
};

/// Stands between many callers and one predictor. Where rows are independent, it merges the small
/// requests that are waiting into one run, and cuts large ones into slices that take turns with the
/// rest. Each request gets the answer that it would get alone, up to float rounding. Thread-safe.
///
/// It refuses nothing, so its caller must bound the work that it submits. Requests outlive it.
class Batcher {
 public:
  struct Request {
    std::vector<Input> inputs;
    /// The positions of the outputs to return.
    std::vector<size_t> outputs;
    /// No run goes on past the deadlines of all its requests. To be answered exactly then, cancel.
    std::optional<Deadline> deadline;
  };

  struct Answer {
    std::vector<Value> outputs;
    std::optional<Error> error;
    int64_t rows = 0;
    /// From submission to the start of its first run, and from then to the answer.
    std::chrono::nanoseconds queued{};
    std::chrono::nanoseconds computed{};
  };

  /// It must not throw.
  using Callback = std::function<void(Answer answer)>;
  /// Answers a request with the error at once, unless it has been answered, and stops its work.
  using Cancel = std::function<void(const Error& error)>;

  explicit Batcher(Predictor predictor, BatchOptions options = {});

  [[nodiscard]] const Predictor& predictor() const;

  /// `done` is called once: on a worker, or within this call or a `Cancel`. It is destroyed when no
  /// run uses the inputs any longer. Throws, without calling it, if the inputs do not fit.
  Cancel submit(Request request, Callback done) const;

 private:
  class Queue;
  std::shared_ptr<Queue> queue_;
};

}  // namespace troupe
