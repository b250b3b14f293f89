#include "actors/pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <caf/resumable.hpp>
#include <chrono>
#include <utility>

#include "actors/cpu.hpp"
#include "memory/limits.hpp"

namespace troupe {
namespace {

using Clock = std::chrono::steady_clock;

thread_local Seat* current_seat = nullptr;

bool is_set(const std::atomic<bool>* flag) {
  return flag != nullptr && flag->load(std::memory_order_acquire);
}

}  // namespace

Job Job::resuming(caf::resumable* actor) {
  return {[](void* subject, Seat& seat) {
            constexpr size_t messages_per_turn = 64;
            auto* self = static_cast<caf::resumable*>(subject);
            if (self->resume(&seat, messages_per_turn) == caf::resumable::resume_later) {
              seat.exec_later(self);
            } else {
              caf::intrusive_ptr_release(self);
            }
          },
          actor};
}

Seat::Seat(Pool& pool, caf::actor_system& system, size_t index, size_t seats)
    : caf::execution_unit(&system), pool_(pool), index_(index), loop_(seats, pool.open_loops_) {}

void Seat::post(Job job) {
  if (next_.function == nullptr) {
    next_ = job;
  } else {
    pool_.push(job);
  }
}

int64_t SeatWorkers::count() const { return std::ssize(seat_.pool_.seats_); }

void SeatWorkers::run_tiles(int64_t tiles, bool shared, TileBody body) {
  if (!shared || tiles < 2 || count() == 1) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      if (tile != 0) run_.check();
      body(tile, seat_.scratch_);
    }
    return;
  }
  Pool& pool = seat_.pool_;
  seat_.loop_.open(tiles, body, run_);
  if (pool.unclaimed_.load(std::memory_order_relaxed) != 0) {
    const std::scoped_lock lock(pool.mutex_);
    pool.wake(static_cast<size_t>(tiles - 1));
  }
  seat_.loop_.finish(seat_.index_, seat_.scratch_);
}

Pool::Pool(caf::actor_system& system, size_t threads) : unclaimed_(threads) {
  for (size_t i = 0; i < threads; ++i)
    free_seats_.insert(free_seats_.begin(), &seats_.emplace_back(*this, system, i, threads));
  try {
    for (size_t i = 0; i < threads; ++i) threads_.emplace_back([this] { run_thread(); });
  } catch (...) {
    stop();
    throw;
  }
}

void Pool::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wakeup_.notify_all();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
  for (Seat& seat = seats_.front();;) {
    const Job job = seat.next_.function != nullptr ? std::exchange(seat.next_, {}) : pop();
    if (job.function == nullptr) return;
    job.function(job.subject, seat);
  }
}

void Pool::push(Job job, std::chrono::nanoseconds delay) {
  const Time now = Clock::now();
  const std::scoped_lock lock(mutex_);
  enqueue(job, now, delay);
  wake(queue_.size());
}

void Pool::enqueue(Job job, Time now, std::chrono::nanoseconds delay) {
  const Time due = now + delay;
  if (queue_.empty()) waiting_since_.store(now, std::memory_order_relaxed);
  if (queue_.empty() || queue_.back().due <= due) {
    queue_.push_back({job, due});
  } else {
    queue_.insert(std::ranges::upper_bound(queue_, due, {}, &Queued::due), {job, due});
  }
  queued_.store(queue_.size());
}

Job Pool::pop() {
  if (queued_.load(std::memory_order_relaxed) == 0) return {};
  const std::scoped_lock lock(mutex_);
  if (queue_.empty()) return {};
  const Job job = queue_.front().job;
  queue_.pop_front();
  queued_.store(queue_.size());
  wake(queue_.size());
  return job;
}

// Sees to it that `count` workers are on their way, counting those that poll or are waking.
void Pool::wake(size_t count) {
  for (size_t coming = polling_ + free_seats_.size() - unclaimed_;
       coming < count && unclaimed_ != 0; ++coming) {
    --unclaimed_;
    wakeup_.notify_one();
  }
}

Seat& Pool::take_seat() {
  Seat& seat = *free_seats_.back();
  free_seats_.pop_back();
  return seat;
}

void Pool::give_seat(Seat& seat) {
  if (seat.next_.function != nullptr) enqueue(std::exchange(seat.next_, {}), Clock::now());
  free_seats_.push_back(&seat);
  ++unclaimed_;
  wake(queue_.size() + open_loops_);
}

void Pool::run_thread() {
  pthread_setname_np(pthread_self(), "troupe.worker");
  std::unique_lock lock(mutex_);
  for (;;) {
    wakeup_.wait(lock, [&] { return stopping_ || free_seats_.size() > unclaimed_; });
    if (free_seats_.size() == unclaimed_) return;
    Seat& seat = take_seat();
    lock.unlock();
    serve(seat, nullptr);
    lock.lock();
    give_seat(seat);
  }
}

void Pool::work_on(Job job, const std::atomic<bool>& done) {
  if (is_working_here()) {
    // A callback has started a run. If it slept in its seat, there might be nobody left to work.
    current_seat->post(job);
    while (!done) serve(*current_seat, &done);
    return;
  }
  std::unique_lock lock(mutex_);
  if (unclaimed_ == 0) {
    lock.unlock();
    return push(job);
  }
  --unclaimed_;
  Seat& seat = take_seat();
  lock.unlock();
  seat.post(job);
  serve(seat, &done);
  lock.lock();
  give_seat(seat);
}

bool Pool::is_working_here() const {
  return current_seat != nullptr && &current_seat->pool_ == this;
}

void Pool::serve(Seat& seat, const std::atomic<bool>* done) {
  const FlushDenormals flush;
  Seat* const outer = std::exchange(current_seat, &seat);
  const auto others_wait = [&] { return queued_.load(std::memory_order_acquire) != 0; };
  Time seated = others_wait() ? Clock::now() : Time();
  while (!is_set(done)) {
    Job job = std::exchange(seat.next_, {});
    if (job.function != nullptr && others_wait()) {
      const Time turn_began = std::max(seated, waiting_since_.load(std::memory_order_relaxed));
      const auto overrun = Clock::now() - turn_began - limits::turn;
      if (overrun.count() >= 0) push(std::exchange(job, {}), overrun);
    }
    if (job.function == nullptr) {
      job = pop();
      if (others_wait()) seated = Clock::now();
    }
    if (job.function != nullptr) {
      job.function(job.subject, seat);
      continue;
    }
    bool helped = false;
    for (size_t i = 1; i < seats_.size() && !helped; ++i) {
      helped =
          seats_[(seat.index_ + i) % seats_.size()].loop_.help(seat.index_, seat.scratch_, queued_);
    }
    if (!helped && !wait_for_work(done)) break;
  }
  current_seat = outer;
}

bool Pool::wait_for_work(const std::atomic<bool>* done) {
  // When every seat is idle, the last one is left free for the next caller.
  bool found = false;
  if (++polling_ < seats_.size()) {
    const auto give_up = Clock::now() + limits::spin;
    for (unsigned turn = 1; !found && (turn % 64 != 0 || Clock::now() < give_up); ++turn) {
      // The thread that this worker has just woken may be waiting for this very core.
      turn % 64 == 0 ? std::this_thread::yield() : relax();
      found = queued_.load(std::memory_order_relaxed) != 0 ||
              open_loops_.load(std::memory_order_relaxed) != 0 || is_set(done);
    }
  }
  --polling_;
  return found;
}

void Pool::release_scratch() {
  const std::scoped_lock lock(mutex_);
  for (Seat* seat : free_seats_) seat->scratch_.release();
  if (is_working_here()) current_seat->scratch_.release();
}

}  // namespace troupe
