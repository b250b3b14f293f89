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

    const auto results = append_graph(graph, branch, std::span(node.inputs).last(node.captures));
    for (size_t i = 0; i < results.size(); ++i) editor.redirect(node.outputs[i], results[i]);
    inlined = true;
  });
  return inlined;
}

}  // namespace troupe
