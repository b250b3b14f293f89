// Reshape(Add(MatMul(Reshape(x, [-1, k]), w), b), [batch, length, n])   =>   Add(MatMul(x, w), b)
//
// Exporters flatten around Gemm, which takes only matrices. Left there, the second Reshape would
// keep an activation or a residual from fusing with the product.
#include "graph/ops/registry.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

bool is_constant_of_rank(const Editor& editor, ValueId value, size_t rank) {
  const Constant* constant = editor.graph().constant(value);
  return constant != nullptr && constant->shape().size() == rank;
}

void unflatten(Editor& editor, Node& node) {
  const Node* sum = editor.sole(node.input(0), "Add");
  if (sum != nullptr && !is_constant_of_rank(editor, sum->input(1), 1)) return;
  const Node* product = editor.sole(sum != nullptr ? sum->input(0) : node.input(0), "MatMul");
  if (product == nullptr || !is_constant_of_rank(editor, product->input(1), 2)) return;
  const Node* flatten = editor.producer(product->input(0), "Reshape");
  const Dims* before = flatten != nullptr ? editor.float_dims(flatten->input(0)) : nullptr;
  const Dims* after = editor.float_dims(node.outputs[0]);
  const Shape& weights = editor.graph().constant(product->input(1))->shape();
  if (before == nullptr || after == nullptr || before->empty() || after->empty() ||
      before->back() != weights[0] || after->back() != weights[1] ||
      !std::equal(before->begin(), before->end() - 1, after->begin(), after->end() - 1)) {
    return;
  }
  Node last = make_node("MatMul", {flatten->input(0), product->input(1)});
  last.label = product->label;
  if (sum != nullptr) {
    last = make_node("Add", {editor.add(std::move(last), product->label), sum->input(1)});
    last.label = sum->label;
  }
  editor.replace(node, std::move(last));
}

}  // namespace

void unflatten_products(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    if (node.type == "Reshape") unflatten(editor, node);
  });
}

}  // namespace troupe
