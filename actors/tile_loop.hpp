#pragma once

#include <atomic>
#include <exception>
#include <mutex>
#include <vector>

#include "graph/kernels/workers.hpp"

namespace troupe {

/// Lets a run be stopped between tiles.
class Interruptible {
 public:
  Interruptible() = default;
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  virtual ~Interruptible() = default;

  /// Throws if the work is no longer wanted. Any worker may call it.
  virtual void check() const = 0;
};

/// A parallel loop that its owner runs and that other workers may join. The tiles are cut into one
/// contiguous share for each worker, so that a worker tends to meet the same data node after node,
/// and a worker that has finished its share takes from the others'.
class TileLoop {
 public:
  /// `open_loops` counts the loops, of all workers, that have tiles to give.
  TileLoop(size_t workers, std::atomic<size_t>& open_loops)
      : shares_(workers), open_loops_(open_loops) {}

  /// The owner calls `open` and then `finish`, which returns when no tile is still running.
  void open(int64_t tiles, const TileBody& body, const Interruptible& run);
  void finish(size_t worker, Scratch& scratch);

  /// Runs tiles until there are none or `elsewhere` is not zero. False if the loop was not open.
  bool help(size_t worker, Scratch& scratch, const std::atomic<size_t>& elsewhere);

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };
  static constexpr uint32_t open_flag = 1;
  static constexpr uint32_t one_helper = 2;

  void work(size_t worker, Scratch& scratch, const std::atomic<size_t>* elsewhere);

  alignas(64) std::atomic<uint32_t> state_ = 0;
  const TileBody* body_ = nullptr;
  const Interruptible* run_ = nullptr;
  std::vector<Share> shares_;
  size_t share_count_ = 0;
  std::atomic<size_t>& open_loops_;
  std::atomic<bool> failed_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

}  // namespace troupe
