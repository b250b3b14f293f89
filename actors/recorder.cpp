#include "actors/recorder.hpp"

#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "actors/trace_file.hpp"
#include "actors/trace_format.hpp"
#include "actors/trace_writer.hpp"
#include "graph/log.hpp"
#include "graph/program.hpp"
#include "memory/limits.hpp"
#include "memory/output_file.hpp"

namespace troupe {
namespace {

using trace::Buffer;
using trace::Record;
using trace::Role;
using trace::Tag;
using trace::Writer;
using Stored = TraceOptions::Values;

/// For what is locked for every message and hardly ever contended. It costs half of a mutex.
class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

/// Records that are waiting to be written or kept.
struct alignas(64) Log {
  SpinLock mutex;
  Buffer buffer;
  size_t dropped = 0;
};

/// Turns events into records. `Self` says which `Log` they go to, and what becomes of it.
template <class Self>
class Recording : public Recorder {
  friend Self;
  explicit Recording(const TraceOptions& options) : options_(options), every_(options.every) {
    trace::check_replaceable(options.path);
  }

 public:
  [[nodiscard]] size_t every() const final { return every_; }
  void set_every(size_t every) final { every_ = every; }

  void forked(const RunInfo& info, const FrameInfo& frame, Context run) final {
    self().append(run, [&](Buffer& buffer) { write_frame(buffer, info, frame); });
  }

  void leased(const LeaseEvent& event, Context run) final {
    self().append(run, [&](Buffer& buffer) { write_block(buffer, event, epoch_); });
  }

  void handled(const Message& message, Context run) final {
    self().append(run, [&](Buffer& buffer) { write_message(buffer, message, epoch_); });
    if (options_.values == Stored::all)
      store(run, *message.run, Role::node_output, message.id, message.outputs);
  }

 protected:
  static constexpr Interest everything{
      .runs = true, .messages = true, .leases = true, .inputs = true, .outputs = true};

  bool sample() {
    const size_t every = every_;
    return every != 0 && offered_++ % every == 0;
  }

  void record_start(const Scope& scope, Context run) {
    self().append(run, [&](Buffer& buffer) { write_run(buffer, scope, epoch_); }, true);
  }

  void record_end(const Scope& scope, Context run) {
    self().append(run, [&](Buffer& buffer) { write_result(buffer, scope, epoch_); }, true);
    if (stores_values()) store(run, *scope.run, Role::run_output, 0, scope.outputs);
  }

  void record_inputs(const Scope& scope, Context run) {
    if (stores_values()) store(run, *scope.run, Role::run_input, 0, scope.inputs);
  }

  [[nodiscard]] bool stores_values() const { return options_.values != Stored::none; }

  /// For where there is no caller to throw to.
  static void logging_errors(const std::function<void()>& action) {
    try {
      action();
    } catch (...) {
      log_error(current_error().what());
    }
  }

  const TraceOptions options_;
  std::atomic<size_t> value_bytes_ = 0;

 private:
  Self& self() { return static_cast<Self&>(*this); }

  void store(Context run, const RunInfo& info, Role role, uint32_t message, const Values& values) {
    for (size_t i = 0; i < values.size(); ++i) {
      self().append(run, [&](Buffer& buffer) {
        const size_t before = buffer.size();
        write_value(buffer, info.id, role, message, i, values[i]);
        value_bytes_ += buffer.size() - before;
      });
    }
  }

  const Time epoch_ = Time::clock::now();
  std::atomic<size_t> every_;
  std::atomic<size_t> offered_ = 0;
};

/// Appends sampled runs to a file as they go.
class Stream final : public Recording<Stream> {
 public:
  explicit Stream(const TraceOptions& options)
      : Recording(options), file_(trace::start(options.path, stores_values())) {
    writer_.emplace(limits::trace_lag, [this] {
      const size_t before = written_;
      drain_or_log(false);
      return written_ != before;
    });
  }

  ~Stream() override {
    writer_.reset();
    drain_or_log(true);
    if (dropped_ != 0)
      log_warning(fmt::format("the trace {} lacks {} dropped events", options_.path, dropped_));
  }

  std::string snapshot() override { fail("only a ring has snapshots"); }

  void flush() override { drain(true); }

  /// A record that is `vital` to make sense of the others is never dropped.
  template <class Write>
  void append(Context /*run*/, const Write& write, bool vital = false) {
    Log& log = own_lane();
    size_t size = 0;
    {
      const std::scoped_lock lock(log.mutex);
      const bool droppable = !vital && (options_.values != Stored::all || broken_);
      if (droppable && (log.buffer.size() >= limits::trace_buffer_bytes || full_)) {
        ++log.dropped;
      } else {
        write(log.buffer);
      }
      size = log.buffer.size();
    }
    writer_->request(size >= urgent_bytes);
    if (size >= limits::trace_buffer_bytes && options_.values == Stored::all) drain_or_log(false);
  }

 private:
  /// Small enough that a lane stays in cache.
  static constexpr size_t urgent_bytes = size_t{256} << 10;

  Interest interest(const RunInfo& /*run*/) override {
    if (!sample() || broken_) return {};
    Log& log = own_lane();
    const std::scoped_lock lock(log.mutex);
    const bool behind = log.buffer.size() >= limits::trace_buffer_bytes;
    if (!full_ && (!behind || options_.values == Stored::all)) return everything;
    ++log.dropped;
    return {};
  }

  Context start(const Scope& scope) override {
    {
      const std::scoped_lock lock(models_.mutex);
      if (described_.size() > 4096) described_.clear();
      if (described_.insert(scope.run->program->id).second)
        write_model(models_.buffer, *scope.run->program);
    }
    record_start(scope, {});
    record_inputs(scope, {});
    return {};
  }

  void end(const Scope& scope, Context run) override { record_end(scope, run); }

  Log& own_lane() {
    static std::atomic<size_t> threads = 0;
    thread_local const size_t thread = threads++;
    return lanes_[thread % lanes_.size()];
  }

  void drain_or_log(bool last) {
    if (!broken_) logging_errors([&] { drain(last); });
  }

  void drain(bool last) {
    const std::scoped_lock lock(file_mutex_);
    if (failure_) throw *failure_;
    try {
      const size_t dropped_before = dropped_;
      for (Log& lane : lanes_) {
        take(lane, spare_);
        if (spare_.size() == 0) continue;
        // A model is on file before any record that refers to it.
        Buffer models;
        take(models_, models);
        write_out(models);
        write_out(spare_);
      }
      if (dropped_ != dropped_before) Record(spare_, Tag::dropped).number(dropped_).finish();
      if (last) Record(spare_, Tag::end).finish();
      write_out(spare_);
    } catch (...) {
      failure_ = current_error();
      broken_ = full_ = true;
      throw;
    }
  }

  void take(Log& log, Buffer& empty) {
    const std::scoped_lock lock(log.mutex);
    if (log.buffer.size() != 0) std::swap(log.buffer, empty);
    dropped_ += std::exchange(log.dropped, 0);
  }

  void write_out(Buffer& buffer) {
    file_.append(buffer.bytes());
    written_ += buffer.size();
    if (written_ >= limits::trace_file_bytes + value_bytes_) full_ = true;
    if (buffer.size() > 4 * urgent_bytes) buffer = {};
    buffer.clear();
  }

  std::array<Log, 32> lanes_;
  Log models_;
  std::set<uint64_t> described_;
  std::atomic<bool> full_ = false;
  std::atomic<bool> broken_ = false;

  std::mutex file_mutex_;
  OutputFile file_;
  Buffer spare_;
  std::atomic<size_t> written_ = 0;
  size_t dropped_ = 0;
  std::optional<Error> failure_;

  std::optional<Writer> writer_;
};

/// Records every run by itself, as only its end shows whether it is worth keeping.
class Ring final : public Recording<Ring> {
 public:
  explicit Ring(const TraceOptions& options) : Recording(options) {
    if (options.path.empty()) return;
    if (is_stream(options.path))
      fail("cannot keep a ring in {}: it is not a regular file", options.path);
    flush();
    writer_.emplace(limits::trace_ring_lag, [this] {
      logging_errors([&] { flush(); });
      return false;
    });
  }

  ~Ring() override {
    writer_.reset();
    logging_errors([&] { flush(); });
  }

  std::string snapshot() override {
    std::vector<std::shared_ptr<const RunLog>> runs;
    {
      const std::scoped_lock lock(mutex_);
      for (const Shelf* shelf : {&sampled_, &troubled_})
        runs.insert(runs.end(), shelf->runs.begin(), shelf->runs.end());
    }
    std::set<const Buffer*> described;
    std::string bytes = trace::header();
    size_t dropped = 0;
    for (const auto& run : runs) {
      if (described.insert(run->model.get()).second) bytes += run->model->bytes();
      bytes += run->buffer.bytes();
      dropped += run->dropped;
    }
    Buffer tail;
    Record(tail, Tag::dropped).number(dropped).finish();
    Record(tail, Tag::end).finish();
    return bytes += tail.bytes();
  }

  void flush() override {
    const std::scoped_lock lock(file_mutex_);
    const size_t kept = kept_;
    if (options_.path.empty() || kept_on_file_ == kept) return;
    replace_file(options_.path, {snapshot()}, stores_values());
    kept_on_file_ = kept;
  }

  template <class Write>
  void append(Context run, const Write& write, bool vital = false) {
    if (run.pointer == nullptr) return;
    RunLog& log = *static_cast<RunLog*>(run.pointer);
    const std::scoped_lock lock(log.mutex);
    if (vital || log.buffer.size() < limits::trace_buffer_bytes) return write(log.buffer);
    ++log.dropped;
  }

 private:
  struct RunLog : Log {
    bool sampled = false;
    std::shared_ptr<const Buffer> model;
  };

  struct Shelf {
    std::deque<std::shared_ptr<const RunLog>> runs;
    size_t bytes = 0;
  };

  Interest interest(const RunInfo& /*run*/) override { return everything; }

  Context start(const Scope& scope) override {
    auto log = std::make_unique<RunLog>();
    log->sampled = sample();
    record_start(scope, {.pointer = log.get()});
    return {.pointer = log.release()};
  }

  void end(const Scope& scope, Context run) override {
    std::unique_ptr<RunLog> log(static_cast<RunLog*>(run.pointer));
    const bool troubled =
        scope.failed || (options_.slow && scope.end - scope.start >= *options_.slow);
    if (!troubled && !log->sampled) return;
    record_inputs(scope, run);
    record_end(scope, run);

    const std::scoped_lock lock(mutex_);
    log->model = description_of(*scope.run->program);
    Shelf& shelf = troubled ? troubled_ : sampled_;
    shelf.bytes += log->buffer.size();
    shelf.runs.emplace_back(std::move(log));
    while (shelf.runs.size() > options_.keep ||
           (shelf.runs.size() > 1 && shelf.bytes > limits::trace_ring_bytes)) {
      shelf.bytes -= shelf.runs.front()->buffer.size();
      shelf.runs.pop_front();
    }
    ++kept_;
    if (writer_) writer_->request();
  }

  /// It lasts as long as a run of that model is kept.
  std::shared_ptr<const Buffer> description_of(const Program& program) {
    if (auto known = models_[program.id].lock()) return known;
    std::erase_if(models_, [](const auto& entry) { return entry.second.expired(); });
    const auto made = std::make_shared<Buffer>();
    write_model(*made, program);
    models_[program.id] = made;
    return made;
  }

  std::mutex mutex_;
  Shelf sampled_;
  Shelf troubled_;
  std::map<uint64_t, std::weak_ptr<const Buffer>> models_;
  std::atomic<size_t> kept_ = 0;

  std::mutex file_mutex_;
  std::optional<size_t> kept_on_file_;
  std::optional<Writer> writer_;
};

}  // namespace

std::shared_ptr<Recorder> Recorder::make(const TraceOptions& options) {
  if (options.keep == 0) return std::make_shared<Stream>(options);
  return std::make_shared<Ring>(options);
}

}  // namespace troupe
