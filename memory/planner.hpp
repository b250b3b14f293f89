#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "memory/schedule.hpp"

namespace troupe {

/// One intermediate, with every view of it. Steps are indices into a `Schedule`.
struct Lifetime {
  size_t bytes = 0;
  uint32_t producer = 0;
  std::vector<uint32_t> readers;
  /// Earlier lifetimes that the producer can overwrite as it reads them, if nothing else will.
  std::vector<uint32_t> in_place_of;
};

struct MemoryPlan {
  std::vector<size_t> offsets;  ///< One for each lifetime.
  size_t arena_bytes = 0;
  size_t unshared_bytes = 0;
  /// The most bytes live at once when the steps run one at a time, in index order.
  size_t lower_bound_bytes = 0;
};

/// Gives each lifetime an aligned offset in one slab. Two share bytes only if every use of the
/// first precedes the second's producer, or if that producer works in place and is the last use.
/// `lifetimes` are in order of their producers.
MemoryPlan plan_memory(const Schedule& schedule, std::span<const Lifetime> lifetimes, bool reuse);

}  // namespace troupe
