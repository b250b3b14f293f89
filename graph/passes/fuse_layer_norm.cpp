// d = x - mean(x);  d / sqrt(mean(d^2) + epsilon) * scale + bias   =>   LayerNorm(x, scale, bias)
//
// Without the subtraction it is RMS normalisation.
#include "graph/ops/normalization.hpp"
#include "graph/ops/reduction.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

/// What `value` is the mean of along the last axis, or `no_value`.
ValueId mean_of(const Editor& editor, ValueId value) {
  const Node* mean = editor.producer(value, "ReduceMean");
  if (mean == nullptr || editor.float_dims(value) == nullptr) return no_value;
  const Constant* axes = editor.graph().constant(mean->input(1));
  if (axes == nullptr || !mean->as<Reduce>()->keeps_dims()) return no_value;
  const auto reduced = mean->as<Reduce>()->reduced_axes(axes->read().to_vector<int64_t>(),
                                                        editor.dims(value)->size());
  return std::ranges::count(reduced, true) == 1 && reduced.back() ? mean->input(0) : no_value;
}

bool is_square_of(const Editor& editor, ValueId square, ValueId value) {
  const Node* node = editor.producer(square);
  if (node == nullptr || node->input(0) != value) return false;
  if (node->type == "Mul") return node->input(1) == value;
  const Type* exponent = node->type == "Pow" ? &editor.type(node->input(1)) : nullptr;
  return exponent != nullptr && exponent->known && exponent->known->count() == 1 &&
         exponent->known->item<double>() == 2;
}

/// What `value` is the reciprocal of, or `no_value`.
ValueId reciprocal_of(const Editor& editor, ValueId value) {
  if (const Node* node = editor.producer(value, "Reciprocal")) return node->input(0);
  const Node* node = editor.producer(value, "Div");
  return node != nullptr && editor.scalar(node->input(0)) == 1.0F ? node->input(1) : no_value;
}

bool fuse_core(Editor& editor, Node& node, ValueId deviation, ValueId divisor) {
  const Node* root = editor.producer(divisor, "Sqrt");
  const Node* sum = root != nullptr ? editor.producer(root->input(0), "Add") : nullptr;
  const Dims* dims = editor.float_dims(deviation);
  if (sum == nullptr || dims == nullptr || *dims != *editor.dims(node.outputs[0])) return false;
  for (const auto& [variance, addend] : either_order(*sum)) {
    const auto epsilon = editor.scalar(addend);
    if (!epsilon || !is_square_of(editor, mean_of(editor, variance), deviation)) continue;
    const Node* difference = editor.producer(deviation, "Sub");
    const bool centered =
        difference != nullptr && mean_of(editor, difference->input(1)) == difference->input(0);
    editor.replace(node, {.type = "LayerNormalization",
                          .inputs = {centered ? difference->input(0) : deviation},
                          .op = std::make_shared<const LayerNorm>(-1, *epsilon, centered)});
    return true;
  }
  return false;
}

/// Takes a following Mul as the scale, in `position` 1, or Add as the bias, in `position` 2.
void fuse_parameter(Editor& editor, Node& node, size_t position) {
  for (const auto& [normal, parameter] : either_order(node)) {
    const Node* norm = editor.sole(normal, "LayerNormalization");
    const Constant* constant = editor.graph().constant(parameter);
    const Dims* dims = editor.float_dims(normal);
    if (norm == nullptr || constant == nullptr || dims == nullptr ||
        norm->inputs.size() > position || constant->shape().size() != 1 ||
        dims->back() != constant->shape()[0]) {
      continue;
    }
    Node fused{.type = norm->type, .label = norm->label, .inputs = norm->inputs, .op = norm->op};
    fused.inputs.resize(position, no_value);
    fused.inputs.push_back(parameter);
    return editor.replace(node, std::move(fused));
  }
}

}  // namespace

void fuse_layer_norm(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    if (editor.float_dims(node.outputs[0]) == nullptr) return;
    if (node.type == "Div") fuse_core(editor, node, node.input(0), node.input(1));
    if (node.type == "Add") fuse_parameter(editor, node, 2);
    if (node.type != "Mul") return;
    for (const auto& [deviation, factor] : either_order(node)) {
      if (fuse_core(editor, node, deviation, reciprocal_of(editor, factor))) return;
    }
    fuse_parameter(editor, node, 1);
  });
}

}  // namespace troupe
