#pragma once

#include <atomic>
#include <optional>
#include <stop_token>

#include "actors/frame.hpp"
#include "actors/pool.hpp"
#include "actors/predictor.hpp"
#include "memory/lease.hpp"

namespace troupe {

class Runtime;

/// One call of a predictor, from admission to release. A subclass says how the result is handed
/// over.
class Run : public Interruptible {
 public:
  /// Throws if the inputs do not fit the program.
  Run(Runtime& runtime, const Company& company, std::vector<Value> inputs, RunOptions options);

  /// Asks the arena actor for admission.
  void submit(Seat& seat);

  // For the arena actor.
  [[nodiscard]] size_t first_bytes() const;
  [[nodiscard]] bool must_run_alone() const { return alone_; }
  [[nodiscard]] const std::optional<Deadline>& deadline() const { return options_.deadline; }
  bool open_lease();
  /// Returns the lease. If the run failed only for want of memory that other runs held, it is made
  /// ready to be admitted again, alone, and the result is true.
  bool close_lease(const Seat& seat);
  void start(Seat& seat);
  /// The last thing that happens to a run, which may destroy it.
  void finish(Seat& seat);

  // For its frames.
  [[nodiscard]] Lease& lease() { return lease_; }
  /// Null unless the run is observed.
  [[nodiscard]] Watch* watch() { return watch_ ? &*watch_ : nullptr; }
  [[nodiscard]] bool failed() const { return failed_.load(std::memory_order_relaxed); }
  void check() const override;
  /// Only the first error is kept.
  void fail(const Error& error);
  /// Notes a node that a failure has interrupted or kept from starting.
  void leave_unfinished(const NodeInfo& node);
  /// Takes the outputs out of the arena, and asks for release.
  void end(Seat& seat);

 protected:
  virtual void deliver() = 0;

  std::vector<Value> outputs_;
  std::optional<Error> error_;

 private:
  struct ReviewOnStop {
    Runtime* runtime;
    void operator()() const;
  };

  void make_frame();
  void name_unfinished_nodes();

  // For observed runs only.
  void start_watch();
  void end_watch();
  [[nodiscard]] Scope scope() const;
  void announce_to_arena(Envelope envelope, Envelope::Kind kind);
  /// Returns the envelope for what the arena sends next.
  Envelope report_from_arena(const Seat& seat, Message::Outcome outcome = Message::Outcome::done);

  Runtime& runtime_;
  const Company& company_;
  std::vector<Value> inputs_;
  RunOptions options_;
  std::stop_callback<ReviewOnStop> on_stop_;
  std::optional<Watch> watch_;
  std::optional<Watch::Span> span_;
  /// Of the latest message to the arena.
  Envelope to_arena_;
  Lease lease_;
  std::optional<Frame> frame_;
  bool alone_ = false;
  std::atomic<bool> failed_ = false;
  std::mutex unfinished_mutex_;
  /// The first few, and how many there are in all.
  boost::container::static_vector<const NodeInfo*, 5> unfinished_;
  size_t unfinished_count_ = 0;
};

}  // namespace troupe
