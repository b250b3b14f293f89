#pragma once

#include "graph/ops/lookup.hpp"
#include "memory/shards.hpp"

namespace troupe {

/// A model, normalized, with each read of an embedding table as a `PooledLookup`.
struct Lookups {
  struct Found {
    Table table;
    ValueId value;
    /// Positions in the graph.
    std::vector<size_t> nodes;
  };

  explicit Lookups(Graph source);

  Graph graph;
  /// The float32 matrices that nothing reads but lookups, by ids that a run gives.
  std::vector<Found> tables;
};

}  // namespace troupe
