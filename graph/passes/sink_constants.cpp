// If(c, captures: weights) { MatMul(x, capture) }   =>   If(c) { MatMul(x, weights) }
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {

void sink_constants(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (size_t from_end = node.captures; from_end > 0; --from_end) {
      const auto input = node.inputs.end() - static_cast<int64_t>(from_end);
      const Constant* constant = graph.constant(*input);
      if (constant == nullptr) continue;
      for (Graph& subgraph : node.subgraphs) {
        const auto inner = subgraph.inputs.end() - static_cast<int64_t>(from_end);
        subgraph.set_constant(*inner, *constant);
        subgraph.inputs.erase(inner);
      }
      node.inputs.erase(input);
      --node.captures;
    }
  }
  tidy(graph);
}

}  // namespace troupe
