#pragma once

#include "graph/graph.hpp"
#include "graph/kernels/lookup.hpp"

namespace troupe {

/// Pools rows of a float32 table. Its inputs are the table and the ids, and for ragged bags their
/// starts, their ends and optionally a weight for each id.
class PooledLookup final : public Operator {
 public:
  enum class Bags : uint8_t {
    single,     ///< Each id is a bag, as in Gather.
    last_axis,  ///< The last axis of the ids is a bag.
    ragged,     ///< There is a bag for each end.
  };

  /// What a rank does of the whole lookup. Its result is then [bags, columns].
  struct Part {
    /// Its table is the rows from this one on, of a table of `table_rows`.
    int64_t first_row;
    int64_t table_rows;
    /// It takes share `index` of the bags, as `Workers::share` cuts them into `count`.
    int64_t index = 0;
    int64_t count = 1;
  };

  PooledLookup(BagMode bag_mode, Bags bag_form, std::optional<Part> part = {})
      : mode(bag_mode), bags(bag_form), part_(part) {}

  /// A node of this operator, with no outputs yet.
  [[nodiscard]] Node node(std::vector<ValueId> inputs) const;
  /// The axes of the whole result but the last, given the ids and, if there are any, the ends.
  [[nodiscard]] Dims bag_dims(const Dims& id_dims, const Dims& end_dims) const;
  /// Whether rows of a batch that lie along this axis of this input would be mixed.
  [[nodiscard]] bool mixes(size_t input, size_t axis, size_t ids_rank) const;

  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

  const BagMode mode;
  const Bags bags;

 private:
  std::optional<Part> part_;
};

}  // namespace troupe
