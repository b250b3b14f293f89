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
  bool close_lease();
  void start(Seat& seat) { frame_->enter(seat); }
  /// The last thing that happens to a run, which may destroy it.
  virtual void deliver(Seat& seat) = 0;

  // For its frames.
  [[nodiscard]] Lease& lease() { return lease_; }
  [[nodiscard]] Observer* observer() const { return options_.observer; }
  [[nodiscard]] bool failed() const { return failed_.load(std::memory_order_relaxed); }
  void check() const override;
  /// Only the first error is kept.
  void fail(const Error& error);
  /// Takes the outputs out of the arena, and asks for release.
  void end(Seat& seat);

 protected:
  std::vector<Value> outputs_;
  std::optional<Error> error_;

 private:
  struct ReviewOnStop {
    Runtime* runtime;
    void operator()() const;
  };

  void make_frame();

  Runtime& runtime_;
  const Company& company_;
  std::vector<Value> inputs_;
  RunOptions options_;
  std::stop_callback<ReviewOnStop> on_stop_;
  Lease lease_;
  std::optional<Frame> frame_;
  bool alone_ = false;
  std::atomic<bool> failed_ = false;
};

}  // namespace troupe
