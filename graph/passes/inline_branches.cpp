// If(true) { then: A, else: B }   =>   A
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {

bool inline_branches(Graph& graph) {
  bool inlined = false;
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    const Constant* condition = node.type == "If" ? graph.constant(node.input(0)) : nullptr;
    if (condition == nullptr || condition->shape().count() != 1 ||
        condition->dtype() != DType::boolean) {
      return;
    }
    const Graph& branch = node.subgraphs[condition->read().item<bool>() ? 0 : 1];
    if (branch.inputs.size() != node.captures || branch.outputs.size() != node.outputs.size())
      return;

    std::vector<ValueId> outer(branch.values.size(), no_value);
    for (size_t i = 0; i < node.captures; ++i) outer[branch.inputs[i]] = node.inputs[1 + i];
    const auto move_out = [&](ValueId value) {
      if (value != no_value && outer[value] == no_value) {
        outer[value] = graph.add_value("");
        graph.values.back() = branch.values[value];
      }
      return value == no_value ? no_value : outer[value];
    };
    for (Node inner : branch.nodes) {
      std::ranges::transform(inner.inputs, inner.inputs.begin(), move_out);
      std::ranges::transform(inner.outputs, inner.outputs.begin(), move_out);
      graph.nodes.push_back(std::move(inner));
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      editor.redirect(node.outputs[i], move_out(branch.outputs[i].value));
    }
    inlined = true;
  });
  return inlined;
}

}  // namespace troupe
