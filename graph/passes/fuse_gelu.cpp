// x * 0.5 * (1 + erf(x / sqrt(2))), multiplied in any order   =>   Gelu(x)
//
// The form with tanh needs no pattern: it is an elementwise chain like any other.
#include <cmath>
#include <numbers>

#include "graph/ops/elementwise.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

bool is_close(std::optional<float> value, float target) {
  return value && std::abs(*value - target) <= 1e-6F * target;
}

/// Whether `value` is 1 + erf(x / sqrt(2)).
bool is_gate_of(const Editor& editor, ValueId value, ValueId x) {
  const Node* sum = editor.producer(value, "Add");
  if (sum == nullptr) return false;
  constexpr float root_two = std::numbers::sqrt2_v<float>;
  for (const auto& [term, one] : either_order(*sum)) {
    const Node* erf = editor.producer(term, "Erf");
    const Node* scaled = erf != nullptr ? editor.producer(erf->input(0)) : nullptr;
    if (scaled == nullptr || editor.scalar(one) != 1.0F) continue;
    if (scaled->type == "Div") {
      return scaled->input(0) == x && is_close(editor.scalar(scaled->input(1)), root_two);
    }
    return scaled->type == "Mul" && std::ranges::any_of(either_order(*scaled), [&](auto pair) {
             return pair.first == x && is_close(editor.scalar(pair.second), 1 / root_two);
           });
  }
  return false;
}

void fuse(Editor& editor, Node& node) {
  for (const auto& [inner, outer] : either_order(node)) {
    const Node* product = editor.producer(inner, "Mul");
    if (product == nullptr) continue;
    std::array factors{product->input(0), product->input(1), outer};
    std::ranges::sort(factors);
    for (bool more = true; more; more = std::ranges::next_permutation(factors).found) {
      const auto [x, half, gate] = factors;
      if (editor.scalar(half) != 0.5F || !is_gate_of(editor, gate, x) ||
          *editor.dims(x) != *editor.dims(node.outputs[0])) {
        continue;
      }
      const auto gelu = Elementwise::of(Elementwise::Typing::floating,
                                        [](Expr input) { return input.apply(Primitive::gelu); });
      return editor.replace(node, {.type = "Gelu", .inputs = {x}, .op = gelu});
    }
  }
}

}  // namespace

void fuse_gelu(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    if (node.type == "Mul" && editor.float_dims(node.outputs[0]) != nullptr) fuse(editor, node);
  });
}

}  // namespace troupe
