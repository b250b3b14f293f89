// a = Cast(x), b = Cast(x), Add(a, b)   =>   a = Cast(x), Add(a, a)
#include <fmt/format.h>

#include <unordered_map>

#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

std::string key_of(const Tensor& tensor) {
  return describe(tensor).append(tensor.data<char>(), tensor.bytes());
}

std::string key_of(const Node& node) {
  std::string key =
      fmt::format("{} {} {}", node.type, fmt::join(node.inputs, ","), node.outputs.size());
  for (const auto& [name, attribute] : node.attributes) {
    key += " " + name + key_of(to_tensor(attribute));
  }
  return key;
}

}  // namespace

void merge_duplicates(Graph& graph) {
  Editor editor(graph);
  std::unordered_map<std::string, ValueId> constants;
  for (ValueId value = 0; value < graph.values.size(); ++value) {
    if (graph.constant(value) == nullptr || !graph.type(value).known) continue;
    const auto [first, added] = constants.try_emplace(key_of(*graph.type(value).known), value);
    if (!added) editor.redirect(value, first->second);
  }
  std::unordered_map<std::string, const Node*> nodes;
  editor.rewrite([&](Node& node) {
    if (node.op->traits().dynamic) return;
    const auto [first, added] = nodes.try_emplace(key_of(node), &node);
    for (size_t i = 0; !added && i < node.outputs.size(); ++i) {
      editor.redirect(node.outputs[i], first->second->outputs[i]);
    }
  });
}

}  // namespace troupe
