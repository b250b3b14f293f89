// Loop { cache' = Concat(cache, row) }   =>   the same, with `cache` growing where it lies
#include "graph/ops/movement.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {

void append_in_place(Graph& graph) {
  for (Node& loop : graph.nodes) {
    if (loop.type != "Loop") continue;
    Graph& body = loop.subgraphs[0];
    const Editor editor(body);
    for (size_t i = 2; i + loop.captures < body.inputs.size() && i <= body.outputs.size(); ++i) {
      Node* concat = editor.producer(body.outputs[i - 1].value, "Concat");
      if (concat == nullptr || concat->input(0) != body.inputs[i]) continue;
      const Dims* dims = editor.dims(concat->outputs[0]);
      if (dims == nullptr) continue;
      // Only along the outermost axis do the old elements stay where they are.
      const size_t axis = concat->as<Concat>()->axis(dims->size());
      if (!differ(product(*dims, 0, axis), 1)) {
        concat->op = std::make_shared<const Concat>(static_cast<int64_t>(axis), true);
      }
    }
  }
}

}  // namespace troupe
