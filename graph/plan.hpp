#pragma once

#include <boost/container/small_vector.hpp>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "memory/planner.hpp"
#include "memory/value.hpp"

namespace troupe {

class Program;
struct Region;

/// Everything about a region that follows from the shapes that enter it.
struct Plan {
  /// How to make the handle in one slot when the region is entered.
  struct Handle {
    enum class Source : uint8_t { ready, slab, lease, caller, view };

    uint32_t slot;
    Source source;
    /// The tensor itself if it is `ready`, and otherwise one like it with no memory.
    Tensor tensor;
    /// An offset in the slab, or the slot that is viewed.
    size_t where = 0;
  };

  /// One actor's part.
  struct Task {
    uint32_t step;
    /// How many tasks must finish before it starts.
    uint32_t waits = 0;
    std::vector<uint32_t> successors;
  };

  /// In an order in which a view follows what it views.
  std::vector<Handle> handles;
  std::vector<Task> tasks;
  /// The tasks that wait for none, and how many there are that none waits for.
  std::vector<uint32_t> sources;
  uint32_t sinks = 0;

  /// The values in the slab, in the order of the handles. Their steps are indices of tasks.
  std::vector<Lifetime> lifetimes;
  MemoryPlan memory;
  /// What the values with other homes take.
  size_t lease_bytes = 0;
  size_t caller_bytes = 0;
};

/// Runs the region's shape rules and shape arithmetic, orders its actors and lays out its memory.
/// `values` are those of the slots after the constants. Throws, naming the node, if one cannot run.
Plan make_plan(const Program& program, const Region& region, std::span<const Value> values);

/// The most recently used plans of one region. Thread-safe.
class PlanCache {
 public:
  using Key = boost::container::small_vector<int64_t, 32>;

  std::shared_ptr<const Plan> find(const Key& key);
  void insert(const Key& key, std::shared_ptr<const Plan> plan);

 private:
  struct Entry {
    std::vector<int64_t> key;
    std::shared_ptr<const Plan> plan;
  };

  std::mutex mutex_;
  std::vector<std::unique_ptr<Entry>> entries_;  // The most recent first.
};

}  // namespace troupe
