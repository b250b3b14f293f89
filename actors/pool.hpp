// The scheduler policy: one pool for actors' messages and for kernels' tiles.
//
// There are as many seats as the pool has threads, and only a thread in a seat works. A thread that
// waits for a run takes a free seat itself, so a lone caller pays for no wake-up, and the number of
// busy threads never exceeds the pool's size.
//
// Runs share the seats by time. While jobs wait, a chain of jobs keeps its seat for one turn. A
// node cannot be interrupted, so a chain that overruns its turn then gives way for as long again.
#pragma once

#include <atomic>
#include <caf/execution_unit.hpp>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "actors/tile_loop.hpp"
#include "graph/observer.hpp"

namespace troupe {

class Pool;
class Seat;

/// Work for any seat. It must not throw.
struct Job {
  void (*function)(void* subject, Seat& seat) = nullptr;
  void* subject = nullptr;

  /// The job of calling `(subject.*Method)(seat)`.
  template <auto Method, class T>
  static Job of(T& subject) {
    return {[](void* self, Seat& seat) { (static_cast<T*>(self)->*Method)(seat); }, &subject};
  }
  /// The job of letting an actor handle its messages. It takes over a reference.
  static Job resuming(caf::resumable* actor);
};

class Seat final : public caf::execution_unit {
 public:
  Seat(Pool& pool, caf::actor_system& system, size_t index, size_t seats);

  /// The first job that a job posts runs next in this seat, while its data is in cache. Others go
  /// to the shared queue.
  void post(Job job);
  void exec_later(caf::resumable* actor) override { post(Job::resuming(actor)); }

  [[nodiscard]] Pool& pool() const { return pool_; }
  [[nodiscard]] uint32_t index() const { return static_cast<uint32_t>(index_); }
  /// In an observed run, the envelope for the messages that the current job sends, but for their
  /// ids and kinds.
  [[nodiscard]] Envelope& sender() { return sender_; }

 private:
  friend class Pool;
  friend class SeatWorkers;

  Pool& pool_;
  size_t index_;
  Job next_;
  Envelope sender_;
  Scratch scratch_;
  TileLoop loop_;
};

/// What a kernel that runs in `seat` on behalf of `run` is given.
class SeatWorkers final : public Workers {
 public:
  SeatWorkers(Seat& seat, const Interruptible& run) : seat_(seat), run_(run) {}
  [[nodiscard]] int64_t count() const override;

 private:
  void run_tiles(int64_t tiles, bool shared, TileBody body) override;

  Seat& seat_;
  const Interruptible& run_;
};

class Pool {
 public:
  Pool(caf::actor_system& system, size_t threads);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { stop(); }

  /// Finishes the jobs that are queued, and joins the threads.
  void stop();
  /// Jobs are taken in order of arrival, but one may be put behind all that arrive within `delay`.
  void push(Job job, std::chrono::nanoseconds delay = {});

  /// Posts `job`. If a seat is free, the calling thread then works until `done` is set or there has
  /// been nothing to do for a while.
  void work_on(Job job, const std::atomic<bool>& done);
  /// Whether the calling thread is in one of this pool's seats.
  [[nodiscard]] bool is_working_here() const;
  /// Returns the scratch memory of free seats to the system.
  void release_scratch();

 private:
  friend class Seat;
  friend class SeatWorkers;

  struct Queued {
    Job job;
    Time due;
  };

  void run_thread();
  void serve(Seat& seat, const std::atomic<bool>* done);
  bool wait_for_work(const std::atomic<bool>* done);
  Job pop();
  /// These four need the mutex to be held.
  void enqueue(Job job, Time now, std::chrono::nanoseconds delay = {});
  Seat& take_seat();
  void give_seat(Seat& seat);
  void wake(size_t count);

  std::deque<Seat> seats_;
  std::vector<std::thread> threads_;

  // Idle workers poll these two.
  alignas(64) std::atomic<size_t> queued_ = 0;
  std::atomic<size_t> open_loops_ = 0;
  alignas(64) std::atomic<size_t> polling_ = 0;
  /// Free seats for which no thread has been woken.
  std::atomic<size_t> unclaimed_ = 0;

  alignas(64) std::mutex mutex_;
  std::condition_variable wakeup_;
  std::deque<Queued> queue_;
  /// When the queue was last empty.
  std::atomic<Time> waiting_since_;
  std::vector<Seat*> free_seats_;
  bool stopping_ = false;
};

}  // namespace troupe
