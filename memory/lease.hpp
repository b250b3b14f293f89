#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "memory/allocator.hpp"
#include "memory/arena.hpp"
#include "memory/error.hpp"

namespace troupe {

/// All the arena memory that one run holds. A block returns to the lease with its last reference,
/// for the run's later regions and iterations, and the slabs return to the arena on `close`.
/// Every block must be gone by then. Thread-safe.
class Lease final : public Allocator {
 public:
  /// Hears of each block just after it is taken, and just before it returns.
  class Listener {
   public:
    Listener() = default;
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    virtual ~Listener() = default;
    virtual void on_block(size_t offset, size_t bytes, bool taken) = 0;
  };

  explicit Lease(Arena& arena) : arena_(arena) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() override { close(); }

  /// Takes a first slab and room for the first outputs, if the budget allows. A run that is
  /// `alone` takes no more than it asks for, now or later, so that it fits if it can.
  bool open(size_t bytes, size_t output_bytes, bool alone);
  void close();

  /// Never waits. Throws, and sets `starved`, if the budget has no room.
  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  /// Heap memory that the caller of the run will own. It counts against the budget until `close`.
  std::shared_ptr<std::byte> allocate_output(size_t bytes);

  /// Whether a request was refused that might be granted to the run alone.
  [[nodiscard]] bool starved() const { return starved_; }

  /// Call it before any block is taken. `listener` must outlive the blocks.
  void set_listener(Listener* listener) { listener_ = listener; }
  /// Where `address` lies, counting through the slabs end to end, if it is in one.
  [[nodiscard]] std::optional<size_t> offset_of(const std::byte* address);

 private:
  struct Slab {
    Pages pages;
    size_t offset;
  };

  struct Gap {
    std::byte* data;
    size_t bytes;
    const std::byte* slab;
  };

  void announce(const Gap& block, bool taken);
  void add_slab(Pages slab);
  void return_unused_slabs();
  Pages take(size_t bytes, size_t beside);
  void free(Gap gap);

  Arena& arena_;
  std::mutex mutex_;
  Listener* listener_ = nullptr;
  std::vector<Slab> slabs_;  // In order of offset.
  std::vector<Gap> gaps_;    // In address order.
  size_t used_bytes_ = 0;
  size_t output_bytes_ = 0;
  size_t charged_output_bytes_ = 0;
  bool alone_ = false;
  std::atomic<bool> starved_ = false;
};

/// The error for a run that cannot fit in `arena`'s budget even by itself.
Error over_budget(const Arena& arena, size_t needed_bytes);

}  // namespace troupe
