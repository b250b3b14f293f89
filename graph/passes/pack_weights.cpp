// Linear(x, weights)   =>   Linear(x, weights in the order that the kernel reads them)
#include "graph/ops/weighted.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {

void pack_weights(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (const auto* weighted = node.as<Weighted>()) {
      ValueId& weights = node.inputs[Weighted::weights];
      weights =
          graph.add_constant(graph.values[weights].name, weighted->pack(*graph.constant(weights)));
    }
  }
  tidy(graph);
}

}  // namespace troupe
