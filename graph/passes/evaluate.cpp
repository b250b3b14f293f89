#include "graph/passes/evaluate.hpp"

namespace troupe {

std::optional<Constants> constant_inputs(const Graph& graph, const Node& node) {
  Constants inputs;
  for (const ValueId input : node.inputs) {
    const Constant* constant = graph.constant(input);
    if (constant == nullptr && input != no_value) return std::nullopt;
    inputs.push_back(constant != nullptr ? std::optional(*constant) : std::nullopt);
  }
  return inputs;
}

std::vector<Value> evaluate_constants(const Operator& op, const Constants& inputs,
                                      std::span<const Type> outputs) {
  std::vector<Value> values;
  values.reserve(inputs.size());
  for (const auto& input : inputs) values.push_back(input ? input->read() : Value());
  return evaluate(op, values, outputs);
}

Constant deferred(std::shared_ptr<const Operator> op, Constants inputs, const Type& output) {
  return {output.dtype, output.shape(), [run = std::move(op), given = std::move(inputs), output] {
            return evaluate_constants(*run, given, {&output, 1})[0].tensor();
          }};
}

}  // namespace troupe
