// MatMul(x, constant)   =>   Linear(x, constant)
// Conv(x, constant)     =>   PackedConv(x, constant)
#include "graph/ops/window.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {

void find_weights(Graph& graph) {
  const Editor editor(graph);
  for (Node& node : graph.nodes) {
    const Constant* weights = graph.constant(node.input(1));
    if (weights == nullptr || weights->dtype() != DType::float32) continue;
    if (node.type == "MatMul" && weights->shape().size() == 2) {
      node.op = std::make_shared<const Linear>(weights->shape());
    } else if (node.type == "Conv" && editor.float_dims(node.outputs[0]) != nullptr &&
               (node.input(2) == no_value || graph.constant(node.input(2)) != nullptr)) {
      node.op = std::make_shared<const PackedConv>(*node.as<Conv>(), weights->shape());
    } else {
      continue;
    }
    node.type = node.type == "Conv" ? "PackedConv" : "Linear";
    node.inputs.resize(Weighted::residual + 1, no_value);
  }
}

}  // namespace troupe
