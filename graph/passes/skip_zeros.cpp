// Linear(Relu(x))   =>   the same, but told that many of its factors will be zero
//
// The same goes for Conv. How many are zero is looked at in each run, so a wrong guess costs
// little.
#include "graph/ops/elementwise.hpp"
#include "graph/ops/weighted.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

/// Whether a formula's result is often zero, given which of its inputs are.
template <class Sparse>
bool gives_zeros(const Formula& formula, const Sparse& input_is_sparse) {
  std::vector<bool> sparse;
  const auto is_zero = [&](size_t term) {
    return formula.terms[term].primitive == Primitive::constant &&
           formula.terms[term].constant == 0;
  };
  for (const Formula::Term& term : formula.terms) {
    const size_t left = term.operands[0];
    const size_t right = term.operands[1];
    switch (term.primitive) {
      case Primitive::input: sparse.push_back(input_is_sparse(left)); break;
      case Primitive::max: sparse.push_back(is_zero(left) || is_zero(right)); break;
      case Primitive::min:
      case Primitive::multiply: sparse.push_back(sparse[left] || sparse[right]); break;
      default: sparse.push_back(false);
    }
  }
  return sparse.back();
}

bool keeps_zeros(const Node& node) {
  constexpr std::array types{"Concat",   "Flatten", "MaxPool", "Pad",
                             "Relayout", "Reshape", "Slice",   "Transpose"};
  return std::ranges::find(types, node.type) != types.end();
}

}  // namespace

void skip_zeros(Graph& graph) {
  std::vector<bool> sparse(graph.values.size());
  for (Node& node : graph.nodes) {
    const auto is_sparse = [&](size_t input) {
      return node.input(input) != no_value && sparse[node.input(input)];
    };
    if (const auto* weighted = node.as<Weighted>()) {
      sparse[node.outputs[0]] = weighted->epilogue().low == 0 && !weighted->epilogue().activation;
      if (is_sparse(Weighted::data) &&
          graph.constant(node.input(Weighted::weights))->dtype() == DType::float32) {
        node.op = weighted->skipping_zeros();
      }
    } else if (const auto* elementwise = node.as<Elementwise>()) {
      sparse[node.outputs[0]] = gives_zeros(elementwise->formula(), is_sparse);
    } else if (keeps_zeros(node)) {
      sparse[node.outputs[0]] = is_sparse(0);
    }
  }
}

}  // namespace troupe
