// Reshape(x) or Expand(x) to x's own shape   =>   x
// Reshape(Softmax(Flatten(x)))               =>   Softmax(x), where both cover the last axis
// Transpose(Transpose(x))                    =>   Transpose(x), or x
#include "graph/ops/movement.hpp"
#include "graph/ops/normalization.hpp"
#include "graph/ops/registry.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

bool changes_nothing(const Editor& editor, const Node& node) {
  const Dims& dims = *editor.dims(node.outputs[0]);
  if (node.type == "Cast")
    return editor.type(node.input(0)).dtype == editor.type(node.outputs[0]).dtype;
  if (node.type == "Concat") return node.inputs.size() == 1;
  if (const auto* transpose = node.as<Transpose>())
    return std::ranges::is_sorted(transpose->order(dims.size()));
  return (node.op->traits().view || node.type == "Expand") && *editor.dims(node.input(0)) == dims;
}

void merge_transposes(Editor& editor, Node& node) {
  const Node* inner = editor.producer(node.input(0), "Transpose");
  if (node.type != "Transpose" || inner == nullptr) return;
  const size_t rank = editor.dims(node.outputs[0])->size();
  const Ints first = inner->as<Transpose>()->order(rank);
  Ints order = node.as<Transpose>()->order(rank);
  for (int64_t& axis : order) axis = first[static_cast<size_t>(axis)];
  editor.replace(node, make_node("Transpose", inner->inputs, {{"perm", order}}));
}

/// Before opset 13, Softmax flattened its input, and the importer writes that out.
void unflatten_softmax(Editor& editor, Node& node) {
  const Node* softmax = node.type == "Reshape" ? editor.producer(node.input(0)) : nullptr;
  if (softmax == nullptr || softmax->as<Softmax>() == nullptr) return;
  const Node* flatten = editor.producer(softmax->input(0), "Flatten");
  const Dims* dims = flatten != nullptr ? editor.dims(flatten->input(0)) : nullptr;
  if (dims == nullptr || dims->empty() || *dims != *editor.dims(node.outputs[0]) ||
      softmax->as<Softmax>()->axis(2) != 1 ||
      editor.dims(softmax->input(0))->back() != dims->back()) {
    return;
  }
  Node plain = make_node(softmax->type, flatten->inputs);
  plain.label = softmax->label;
  editor.replace(node, std::move(plain));
}

}  // namespace

void simplify(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    if (editor.dims(node.outputs[0]) == nullptr || editor.dims(node.input(0)) == nullptr) return;
    merge_transposes(editor, node);
    unflatten_softmax(editor, node);
    if (changes_nothing(editor, node)) editor.redirect(node.outputs[0], node.input(0));
  });
}

}  // namespace troupe
