#include "memory/planner.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "memory/check.hpp"
#include "memory/tensor.hpp"

namespace troupe {
namespace {

/// Lifetimes that follow one another in place, and so have one offset.
struct Buffer {
  size_t bytes;
  uint32_t birth;
  std::vector<uint32_t> last_uses;
  uint32_t settled = 0;  // Steps from here on cannot overlap it.
};

struct Placement {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

/// Fills `buffer_of` with each lifetime's buffer.
std::vector<Buffer> merge_in_place(const Schedule& schedule, std::span<const Lifetime> lifetimes,
                                   std::vector<size_t>& buffer_of) {
  std::vector<Buffer> buffers;
  std::vector<bool> overwritten(lifetimes.size());
  for (const Lifetime& lifetime : lifetimes) {
    const auto host = std::ranges::find_if(lifetime.in_place_of, [&](uint32_t other) {
      return !overwritten[other] && lifetimes[other].bytes == lifetime.bytes &&
             std::ranges::all_of(lifetimes[other].readers, [&](uint32_t reader) {
               return reader == lifetime.producer || schedule.precedes(reader, lifetime.producer);
             });
    });
    if (host == lifetime.in_place_of.end()) {
      buffer_of.push_back(buffers.size());
      buffers.push_back({round_up(lifetime.bytes, buffer_alignment), lifetime.producer, {}});
    } else {
      overwritten[*host] = true;
      buffer_of.push_back(buffer_of[*host]);
    }
    Buffer& buffer = buffers[buffer_of.back()];
    buffer.last_uses = lifetime.readers;
    buffer.last_uses.push_back(lifetime.producer);
    for (const uint32_t use : buffer.last_uses) {
      buffer.settled = std::max(buffer.settled, schedule.settled(use));
    }
  }
  return buffers;
}

size_t lower_bound(const Schedule& schedule, std::span<const Buffer> buffers) {
  std::vector<size_t> born(schedule.size());
  std::vector<size_t> dead(schedule.size());
  for (const Buffer& buffer : buffers) {
    born[buffer.birth] += buffer.bytes;
    dead[std::ranges::max(buffer.last_uses)] += buffer.bytes;
  }
  size_t live = 0;
  size_t peak = 0;
  for (size_t step = 0; step < born.size(); ++step) {
    live += born[step];
    peak = std::max(peak, live);
    live -= dead[step];
  }
  return peak;
}

/// Puts each buffer in turn at the lowest offset where it meets none that can be live with it.
Placement place(const Schedule& schedule, std::span<const Buffer> buffers,
                std::span<const uint32_t> order) {
  const auto ends_before = [&](const Buffer& a, const Buffer& b) {
    return std::ranges::all_of(a.last_uses,
                               [&](uint32_t use) { return schedule.precedes(use, b.birth); });
  };
  // Placed buffers are filed by period, so that a long graph is not searched whole for each one.
  constexpr uint32_t period = 32;
  std::vector<std::vector<uint32_t>> periods(schedule.size() / period + 1);
  Placement placement{std::vector<size_t>(buffers.size())};
  std::vector<std::pair<size_t, size_t>> taken;
  for (const uint32_t index : order) {
    const Buffer& buffer = buffers[index];
    taken.clear();
    for (uint32_t p = buffer.birth / period; p * period < buffer.settled; ++p) {
      for (const uint32_t other_index : periods[p]) {
        const Buffer& other = buffers[other_index];
        const bool met_before = p != std::max(buffer.birth, other.birth) / period;
        if (met_before || ends_before(other, buffer) || ends_before(buffer, other)) continue;
        taken.emplace_back(placement.offsets[other_index], other.bytes);
      }
      periods[p].push_back(index);
    }
    std::ranges::sort(taken);
    size_t offset = 0;
    for (const auto& [start, bytes] : taken) {
      if (offset + buffer.bytes <= start) break;
      offset = std::max(offset, start + bytes);
    }
    placement.offsets[index] = offset;
    placement.bytes = std::max(placement.bytes, offset + buffer.bytes);
  }
  return placement;
}

/// Largest first is usually best. Where it is not, the buffers that ended on top go first instead,
/// and failing that the same is tried from the order in which they are made.
Placement best_placement(const Schedule& schedule, std::span<const Buffer> buffers, size_t goal) {
  constexpr int attempts = 7;
  Placement best{.bytes = SIZE_MAX};
  for (const bool by_size : {true, false}) {
    std::vector<uint32_t> order(buffers.size());
    std::iota(order.begin(), order.end(), 0);
    if (by_size)
      std::ranges::stable_sort(order, std::greater{}, [&](uint32_t i) { return buffers[i].bytes; });
    for (int attempt = 0; attempt < attempts && best.bytes > goal + goal / 50; ++attempt) {
      const Placement latest = place(schedule, buffers, order);
      if (latest.bytes < best.bytes) best = latest;
      std::ranges::stable_partition(
          order, [&](uint32_t i) { return latest.offsets[i] + buffers[i].bytes == latest.bytes; });
    }
  }
  return best;
}

}  // namespace

MemoryPlan plan_memory(const Schedule& schedule, std::span<const Lifetime> lifetimes, bool reuse) {
  MemoryPlan plan;
  for (const Lifetime& lifetime : lifetimes) {
    plan.offsets.push_back(plan.unshared_bytes);
    plan.unshared_bytes =
        checked_add(plan.unshared_bytes, round_up(lifetime.bytes, buffer_alignment));
  }
  plan.arena_bytes = plan.unshared_bytes;

  std::vector<size_t> buffer_of;
  const std::vector<Buffer> buffers = merge_in_place(schedule, lifetimes, buffer_of);
  plan.lower_bound_bytes = lower_bound(schedule, buffers);
  if (!reuse) return plan;

  const Placement placement = best_placement(schedule, buffers, plan.lower_bound_bytes);
  plan.arena_bytes = placement.bytes;
  for (size_t i = 0; i < lifetimes.size(); ++i) plan.offsets[i] = placement.offsets[buffer_of[i]];
  return plan;
}

}  // namespace troupe
