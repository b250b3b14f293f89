// Decoders are exported from code that is written for many positions, and a step has just one.
#pragma once

#include "graph/graph.hpp"

namespace troupe::generate {

/// Lets types show that table[t : t + 1] has one row. A decoder cuts its causal mask so, and with
/// that size in doubt every later shape would depend on t. It goes before `normalize`.
void trust_table_slices(Graph& step);

/// Slice(Gather(table, f(Sub(keys, queries))), last query)   =>   the same of the last query alone.
/// T5 otherwise works out its whole square of position biases at every step. It goes after
/// `normalize`.
void slice_early(Graph& step);

}  // namespace troupe::generate
