// Gemm(a, b, c)   =>   Add(MatMul(a, b), c)
// Identity(x)     =>   x
#include "graph/ops/composite.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {

void expand_composites(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    try {
      for (Graph& subgraph : node.subgraphs) expand_composites(subgraph);
      const auto* composite = node.as<Composite>();
      if (composite == nullptr) return;
      Expansion expansion(graph, node);
      const auto results = composite->expand(expansion);
      for (size_t i = 0; i < node.outputs.size(); ++i) editor.redirect(node.outputs[i], results[i]);
    } catch (const Error& error) {
      throw error.within(node.full_label()).within(graph.name);
    }
  });
}

}  // namespace troupe
