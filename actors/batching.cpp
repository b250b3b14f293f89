#include "actors/batching.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>
#include <utility>

#include "graph/rows.hpp"
#include "memory/check.hpp"
#include "memory/rows.hpp"

namespace troupe {
namespace {

using Clock = Deadline::clock;

/// How many waiting requests are looked at to fill one batch.
constexpr size_t lookahead = 1024;

/// A request, from its submission until the last run that reads it has ended.
struct Pending {
  /// In the model's order.
  std::vector<Value> inputs;
  std::vector<size_t> wanted;
  Deadline deadline;
  Batcher::Callback done;
  /// Whether its rows may be parted from each other, and run with those of other requests.
  bool divisible = false;
  int64_t rows = 1;
  size_t row_bytes = 1;
  /// Its rows from the shortest text to the longest. Empty if they run in their own order.
  std::vector<int64_t> order;
  Clock::time_point submitted = Clock::now();

  // The queue's mutex guards these.
  std::optional<Clock::time_point> started;
  int64_t rows_taken = 0;
  int64_t rows_computed = 0;
  size_t bytes_computed = 0;
  /// The outputs of each slice, by its first row.
  std::vector<std::pair<int64_t, std::vector<Value>>> slices;
  bool answered = false;

  [[nodiscard]] int64_t row_at(int64_t place) const {
    return order.empty() ? place : order[static_cast<size_t>(place)];
  }
};

/// Some rows of a request, counted in the order in which they run.
struct Part {
  std::shared_ptr<Pending> request;
  int64_t first;
  int64_t count;

  [[nodiscard]] bool is_slice() const { return count != request->rows; }
};

/// One run: either whole requests, or one slice.
struct Batch {
  std::vector<Part> parts;
  std::stop_source stop;
  Clock::time_point started;

  [[nodiscard]] bool is_slice() const { return parts[0].is_slice(); }
  [[nodiscard]] bool is_awaited() const {
    return std::ranges::any_of(parts, [](const Part& part) { return !part.request->answered; });
  }
};

/// A scalar input, such as a reranker's query, belongs to all the rows.
bool has_rows(const Value& value) {
  return value.kind() == Value::Kind::tensor && value.tensor().rank() != 0;
}

bool can_merge(const Pending& a, const Pending& b) {
  return a.divisible && b.divisible &&
         std::ranges::equal(a.inputs, b.inputs, [](const Value& left, const Value& right) {
           if (left.kind() != right.kind()) return false;
           if (left.kind() == Value::Kind::none) return true;
           const Tensor& x = left.tensor();
           const Tensor& y = right.tensor();
           if (x.dtype() != y.dtype() || x.rank() != y.rank()) return false;
           if (x.rank() != 0) return with_rows(x.shape(), 0) == with_rows(y.shape(), 0);
           return std::ranges::equal(std::span(x.data(), x.bytes()),
                                     std::span(y.data(), y.bytes()));
         });
}

/// Texts of like length then share a slice, and little padding is computed.
std::vector<int64_t> order_by_length(const Pending& request) {
  std::vector<size_t> lengths;
  for (const Value& input : request.inputs) {
    if (!has_rows(input)) continue;
    const Tensor& texts = input.tensor();
    if (texts.dtype() != DType::string || texts.rank() != 1) continue;
    lengths.resize(static_cast<size_t>(request.rows));
    for (int64_t row = 0; size_t& length : lengths) length += texts.string_at(row++).size();
  }
  std::vector<int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int64_t row) { return lengths[static_cast<size_t>(row)]; });
  return order;
}

std::vector<Input> inputs_of(const Batch& batch) {
  const std::vector<Value>& first = batch.parts[0].request->inputs;
  std::vector<Input> inputs(first.begin(), first.end());
  if (batch.parts.size() == 1 && !batch.is_slice()) return inputs;
  Allocator heap;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!has_rows(first[i])) continue;
    std::vector<Row> rows;
    for (const Part& part : batch.parts) {
      for (int64_t row = part.first; row < part.first + part.count; ++row) {
        rows.push_back(
            {&part.request->inputs[i].tensor(), part.is_slice() ? part.request->row_at(row) : row});
      }
    }
    inputs[i].value = gather_rows(first[i].tensor(), rows, heap);
  }
  return inputs;
}

/// Puts the rows of all the slices back in the request's order.
std::vector<Value> join_slices(Pending& request) {
  auto slices = std::move(request.slices);
  if (slices.size() == 1) return std::move(slices[0].second);
  Allocator heap;
  std::vector<Value> outputs;
  std::vector<Row> rows(static_cast<size_t>(request.rows));
  for (size_t i = 0; i < request.wanted.size(); ++i) {
    for (const auto& [first, values] : slices) {
      const Tensor& slice = values[i].tensor();
      for (int64_t row = 0; row < slice.shape()[0]; ++row)
        rows[static_cast<size_t>(request.row_at(first + row))] = {&slice, row};
    }
    outputs.emplace_back(gather_rows(*rows[0].batch, rows, heap));
  }
  return outputs;
}

/// Calls back a request that has just been marked as answered, which nothing else changes any more.
void answer(Pending& request, std::optional<Error> error) {
  const auto now = Clock::now();
  Batcher::Answer result{.error = std::move(error),
                         .rows = request.rows,
                         .queued = request.started.value_or(now) - request.submitted,
                         .computed = now - request.started.value_or(now)};
  try {
    if (!result.error) result.outputs = join_slices(request);
  } catch (...) {
    result.error = current_error();
  }
  request.done(std::move(result));
}

}  // namespace

class Batcher::Queue : public std::enable_shared_from_this<Queue> {
 public:
  Queue(Predictor model, BatchOptions options)
      : predictor(std::move(model)), options_(std::move(options)) {
    std::vector<Type> inputs;
    for (const Port& input : predictor.inputs()) inputs.push_back(input.type);
    // Tokens that are padded to the longest text, say, would show who else was in the batch.
    for (const auto& output : predictor.outputs()) {
      divisible_.push_back(!predictor.row_mixer() && output.type.kind == Value::Kind::tensor &&
                           sizes_follow(inputs, {&output.type, 1}));
    }
  }

  Cancel submit(Request given, Callback done) {
    const auto request = prepare(std::move(given));
    request->done = std::move(done);
    {
      const std::scoped_lock lock(mutex_);
      waiting_.push_back(request);
    }
    start_runs();
    return [queue = weak_from_this(), weak = std::weak_ptr(request)](const Error& error) {
      const auto self = queue.lock();
      if (const auto pending = weak.lock(); self && pending) self->give_up(pending, error);
    };
  }

  const Predictor predictor;

 private:
  std::shared_ptr<Pending> prepare(Request given) const {
    auto request = std::make_shared<Pending>();
    request->inputs = predictor.arrange(std::move(given.inputs));
    request->wanted = std::move(given.outputs);
    request->deadline = given.deadline.value_or(Deadline::max());
    bool divisible = true;
    for (const size_t output : request->wanted) {
      if (output >= divisible_.size()) fail("there is no output {}", output);
      divisible = divisible && divisible_[output];
    }
    std::optional<int64_t> rows;
    size_t bytes = 0;
    for (const Value& input : request->inputs) {
      divisible =
          divisible && (input.kind() == Value::Kind::tensor || input.kind() == Value::Kind::none);
      if (!has_rows(input)) continue;
      if (!rows) rows = input.tensor().shape()[0];
      // Inputs of unequal lengths may still broadcast.
      divisible = divisible && input.tensor().shape()[0] == rows;
      bytes += input.tensor().bytes();
    }
    request->rows = predictor.row_mixer() ? 1 : rows.value_or(1);
    request->divisible = divisible && bytes != 0 && request->rows != 0;
    if (request->divisible) {
      request->row_bytes = ceil_div(bytes, static_cast<size_t>(request->rows));
      if (request->rows > options_.least_rows) request->order = order_by_length(*request);
    }
    return request;
  }

  void start_runs() {
    while (const auto batch = next_batch()) {
      try {
        RunOptions run{.deadline = Deadline::min(), .stop = batch->stop.get_token()};
        for (const Part& part : batch->parts)
          run.deadline = std::max(*run.deadline, part.request->deadline);
        if (run.deadline == Deadline::max()) run.deadline.reset();
        predictor.run_async(
            inputs_of(*batch), std::move(run),
            [self = shared_from_this(), batch](const Outputs& outputs, const Error* error) {
              self->finish(batch, outputs, error);
            });
      } catch (...) {
        const Error error = current_error();
        finish(batch, {}, &error);
      }
    }
  }

  /// A batch that the predictor turns down on the spot ends within `start_runs`, which goes on to
  /// the next one: starting it from here too would recurse once for each bad request in the queue.
  void finish(const std::shared_ptr<Batch>& batch, const Outputs& outputs, const Error* error) {
    const auto time = Clock::now() - batch->started;
    {
      const std::scoped_lock lock(mutex_);
      std::erase(running_, batch);
    }
    if (error != nullptr) {
      recover(*batch, *error);
    } else {
      learn(*batch, time);
      int64_t offset = 0;
      for (const Part& part : batch->parts) {
        deliver(part, outputs, batch->parts.size() == 1 ? std::nullopt : std::optional(offset));
        offset += part.count;
      }
    }
    thread_local const Queue* starting = nullptr;
    if (starting == this) return;
    const Queue* const outer = std::exchange(starting, this);
    start_runs();
    starting = outer;
  }

  std::shared_ptr<Batch> next_batch() {
    const std::scoped_lock lock(mutex_);
    if (running_.size() >= options_.lanes) return nullptr;
    std::vector<Part> parts;
    if (retries_.empty()) {
      parts = take_waiting();
    } else {
      parts = std::move(retries_.back());
      retries_.pop_back();
    }
    if (parts.empty()) return nullptr;
    const auto now = Clock::now();
    for (const Part& part : parts) part.request->started = part.request->started.value_or(now);
    return running_.emplace_back(
        std::make_shared<Batch>(std::move(parts), std::stop_source(), now));
  }

  /// The oldest request that may start, with those that can join it, or else its next slice.
  std::vector<Part> take_waiting() {
    const bool may_slice = std::cmp_less(std::ranges::count_if(running_, &Batch::is_slice),
                                         std::max<size_t>(options_.lanes / 2, 1));
    const auto is_whole = [&](const Pending& request) {
      return request.rows_taken == 0 && (!request.divisible || request.rows <= capacity(request));
    };
    auto next = std::ranges::find_if(waiting_, [&](auto& r) { return may_slice || is_whole(*r); });
    if (next == waiting_.end()) return {};
    const std::shared_ptr<Pending> first = std::move(*next);
    next = waiting_.erase(next);
    if (!is_whole(*first)) {
      const int64_t count = std::min(capacity(*first), first->rows - first->rows_taken);
      const int64_t from = std::exchange(first->rows_taken, first->rows_taken + count);
      if (first->rows_taken < first->rows) waiting_.push_back(first);
      return {{first, from, count}};
    }
    std::vector<Part> parts{{first, 0, first->rows}};
    int64_t rows = first->rows;
    int64_t most = first->divisible ? capacity(*first) : 0;
    // One lane that took the whole queue would keep all of it waiting while the others had little.
    size_t in_hand = waiting_.size() + 1;
    for (const auto& batch : running_) in_hand += batch->parts.size();
    const size_t share = ceil_div(in_hand, options_.lanes);
    for (size_t seen = 0;
         next != waiting_.end() && rows < most && parts.size() < share && seen < lookahead;
         ++seen) {
      const Pending& other = **next;
      if (other.rows_taken != 0 || rows + other.rows > std::min(most, capacity(other)) ||
          !can_merge(*first, other)) {
        ++next;
        continue;
      }
      rows += other.rows;
      most = std::min(most, capacity(other));
      parts.push_back({*next, 0, other.rows});
      next = waiting_.erase(next);
    }
    return parts;
  }

  /// How many rows like those of `request` one run should have.
  [[nodiscard]] int64_t capacity(const Pending& request) const {
    const auto rows = static_cast<int64_t>(batch_bytes_ / static_cast<double>(request.row_bytes));
    return std::clamp(rows, options_.least_rows, options_.most_rows);
  }

  /// Takes a run's time to be in proportion to its inputs' size. As it may not be, the estimate
  /// stays within a few times the largest batch that has been tried.
  void learn(const Batch& batch, std::chrono::nanoseconds time) {
    constexpr double growth = 4;
    int64_t rows = 0;
    double bytes = 0;
    for (const Part& part : batch.parts) {
      rows += part.count;
      bytes += static_cast<double>(part.count) * static_cast<double>(part.request->row_bytes);
    }
    if (options_.on_run) options_.on_run(rows, time);
    const double in_time = bytes * (std::chrono::duration<double>(options_.run_time) /
                                    (time + std::chrono::nanoseconds(1)));
    const std::scoped_lock lock(mutex_);
    if (time > options_.run_time) {
      batch_bytes_ = std::min(batch_bytes_, in_time);
    } else {
      batch_bytes_ = std::max(batch_bytes_, std::min(in_time, bytes * growth));
    }
  }

  /// Hands a part its outputs: all of them or, in a merged batch, the rows from `offset` on.
  void deliver(const Part& part, const Outputs& outputs, std::optional<int64_t> offset) {
    Pending& request = *part.request;
    try {
      std::vector<Value> values;
      size_t bytes = 0;
      for (const size_t i : request.wanted) {
        values.push_back(offset ? slice_rows(outputs[i], *offset, part.count) : outputs.value(i));
        if (values.back().kind() == Value::Kind::tensor) bytes += values.back().tensor().bytes();
      }
      const std::scoped_lock lock(mutex_);
      if (request.answered) return;
      request.rows_computed += part.count;
      request.bytes_computed += bytes;
      const double share = part.is_slice() ? static_cast<double>(request.rows_computed) /
                                                 static_cast<double>(request.rows)
                                           : 1;
      if (static_cast<double>(request.bytes_computed) >
          share * static_cast<double>(options_.answer_bytes)) {
        fail("the outputs would be past the limit of {} for one request; send fewer rows",
             format_bytes(options_.answer_bytes));
      }
      request.slices.emplace_back(part.first, std::move(values));
      if (request.rows_computed < request.rows) return;
      request.answered = true;
    } catch (...) {
      return give_up(part.request, current_error());
    }
    answer(request, std::nullopt);
  }

  /// Runs each half of a failed batch again, until the fault is pinned on one request or one row.
  void recover(const Batch& batch, const Error& error) {
    const Part& first = batch.parts[0];
    const bool stopped =
        error.kind() == Error::Kind::cancelled || error.kind() == Error::Kind::deadline;
    const bool too_large = error.kind() == Error::Kind::out_of_memory && first.request->divisible;
    if (!stopped &&
        (batch.parts.size() > 1 || (first.count > 1 && (batch.is_slice() || too_large)))) {
      std::vector<Part> parts = batch.parts;
      if (parts.size() == 1) {
        parts[0].count /= 2;
        parts.push_back(
            {first.request, first.first + parts[0].count, first.count - parts[0].count});
      }
      const std::scoped_lock lock(mutex_);
      std::erase_if(parts, [](const Part& part) { return part.request->answered; });
      const auto middle = parts.begin() + std::ssize(parts) / 2;
      if (middle != parts.end()) retries_.emplace_back(middle, parts.end());
      if (middle != parts.begin()) retries_.emplace_back(parts.begin(), middle);
      if (too_large) batch_bytes_ /= 2;
      return;
    }
    for (const Part& part : batch.parts) {
      const bool pinned = part.is_slice() && !stopped;
      give_up(part.request, pinned ? error.in_row(part.request->row_at(part.first)) : error);
    }
  }

  void give_up(const std::shared_ptr<Pending>& request, const Error& error) {
    std::vector<std::stop_source> unwanted;
    {
      const std::scoped_lock lock(mutex_);
      if (std::exchange(request->answered, true)) return;
      std::erase(waiting_, request);
      for (std::vector<Part>& parts : retries_)
        std::erase_if(parts, [&](const Part& part) { return part.request == request; });
      std::erase_if(retries_, [](const std::vector<Part>& parts) { return parts.empty(); });
      for (const auto& batch : running_) {
        if (!batch->is_awaited()) unwanted.push_back(batch->stop);
      }
    }
    for (const std::stop_source& run : unwanted) run.request_stop();
    answer(*request, error);
  }

  const BatchOptions options_;
  /// For each output, whether a request that wants it can be merged or sliced.
  std::vector<bool> divisible_;

  std::mutex mutex_;
  std::deque<std::shared_ptr<Pending>> waiting_;
  /// The halves of failed batches, which go first, from the back.
  std::vector<std::vector<Part>> retries_;
  std::vector<std::shared_ptr<Batch>> running_;
  /// The size of the inputs that a run is expected to get through in `run_time`.
  double batch_bytes_ = 0;
};

Batcher::Batcher(Predictor predictor, BatchOptions options) {
  if (options.lanes == 0 || options.least_rows < 1 || options.most_rows < options.least_rows)
    fail("a batcher needs a lane, and 1 <= least_rows <= most_rows");
  queue_ = std::make_shared<Queue>(std::move(predictor), std::move(options));
}

const Predictor& Batcher::predictor() const { return queue_->predictor; }

Batcher::Cancel Batcher::submit(Request request, Callback done) const {
  return queue_->submit(std::move(request), std::move(done));
}

}  // namespace troupe
