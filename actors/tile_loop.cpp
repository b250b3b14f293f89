#include "actors/tile_loop.hpp"

#include <thread>
#include <utility>

#include "actors/cpu.hpp"

namespace troupe {

void TileLoop::open(int64_t tiles, const TileBody& body, const Interruptible& run) {
  body_ = &body;
  run_ = &run;
  const int64_t count = std::min(tiles, std::ssize(shares_));
  share_count_ = static_cast<size_t>(count);
  for (int64_t i = 0; i < count; ++i) {
    Share& share = shares_[static_cast<size_t>(i)];
    share.next.store(Workers::share(tiles, count, i), std::memory_order_relaxed);
    share.end = Workers::share(tiles, count, i + 1);
  }
  open_loops_.fetch_add(1);
  state_.store(open_flag, std::memory_order_release);
}

void TileLoop::finish(size_t worker, Scratch& scratch) {
  work(worker, scratch, nullptr);
  constexpr int patience = 4000;
  for (int turns = 0; state_.load(std::memory_order_acquire) != 0;
       turns = std::min(turns + 1, patience)) {
    turns < patience ? relax() : std::this_thread::yield();
  }
  if (!failed_.load(std::memory_order_relaxed)) return;
  failed_ = false;
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

bool TileLoop::help(size_t worker, Scratch& scratch, const std::atomic<size_t>& elsewhere) {
  uint32_t state = state_.load(std::memory_order_relaxed);
  do {
    if ((state & open_flag) == 0) return false;
  } while (!state_.compare_exchange_weak(state, state + one_helper, std::memory_order_acquire));
  work(worker, scratch, &elsewhere);
  state_.fetch_sub(one_helper, std::memory_order_release);
  return true;
}

void TileLoop::work(size_t worker, Scratch& scratch, const std::atomic<size_t>* elsewhere) {
  try {
    for (size_t i = 0; i < share_count_; ++i) {
      Share& share = shares_[(worker + i) % share_count_];
      while (!failed_.load(std::memory_order_relaxed)) {
        const int64_t tile = share.next.fetch_add(1, std::memory_order_relaxed);
        if (tile >= share.end) break;
        run_->check();
        (*body_)(tile, scratch);
        if (elsewhere != nullptr && elsewhere->load(std::memory_order_relaxed) != 0) return;
      }
    }
  } catch (...) {
    const std::scoped_lock lock(failure_mutex_);
    if (!failed_.exchange(true)) failure_ = std::current_exception();
  }
  if ((state_.fetch_and(~open_flag) & open_flag) != 0) open_loops_.fetch_sub(1);
}

}  // namespace troupe
