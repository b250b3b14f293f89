// ZipMap(scores)   =>   scores, now that the ports have the classes' names
// MoveAxis(x)      =>   Transpose(x), which other passes know
#include "graph/ops/microsoft/microsoft.hpp"
#include "graph/ops/ml/ml.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {

void lower_extensions(Graph& graph) {
  Editor editor(graph);
  bool transposes = false;
  editor.rewrite([&](Node& node) {
    const Dims* dims = editor.dims(node.outputs[0]);
    if (dims == nullptr) return;
    if (node.as<ml::ZipMap>() != nullptr && dims->back().is_number()) {
      editor.redirect(node.outputs[0], node.input(0));
    } else if (const auto* move = node.as<microsoft::MoveAxis>()) {
      editor.replace(node,
                     make_node("Transpose", node.inputs, {{"perm", move->order(dims->size())}}));
      transposes = true;
    }
  });
  if (transposes) simplify(graph);
}

}  // namespace troupe
