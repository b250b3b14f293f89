// Linear(x, weights)   =>   Linear(x, weights rounded to bfloat16), which then pack into 16 bits
#include "graph/kernels/packed_weights.hpp"
#include "graph/ops/weighted.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {

void round_weights(Graph& graph) {
  for (Node& node : graph.nodes) {
    const auto* linear = node.as<Linear>();
    if (linear == nullptr || !always_packs_narrow(linear->channels())) continue;
    ValueId& weights = node.inputs[Weighted::weights];
    const Constant exact = *graph.constant(weights);
    weights = graph.add_constant(graph.values[weights].name,
                                 {DType::float32, exact.shape(), [exact] {
                                    return exact.read().as(DType::bfloat16).as(DType::float32);
                                  }});
  }
}

}  // namespace troupe
