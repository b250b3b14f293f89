// Transpose(constant)   =>   constant
#include "graph/kernels/wide.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/evaluate.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

/// Folds a node whose inputs are all constants. `growth` is what folding has added so far.
bool fold(Graph& graph, const Node& node, size_t& growth) {
  if (node.type == "DequantizeLinear") return false;  // Integer products want the int8 weights.
  const auto op = std::dynamic_pointer_cast<const Operator>(node.op);
  if (!op || op->traits().dynamic) return false;
  const auto inputs = constant_inputs(graph, node);
  if (!inputs) return false;
  size_t read_bytes = 0;
  for (const auto& input : *inputs)
    read_bytes += input ? byte_size(input->dtype(), input->shape()) : 0;
  const auto types = graph.input_types(node);
  Inference in(types, node.outputs.size());
  if (!apply_rule(*op, in)) return false;
  size_t bytes = 0;
  for (const Type& type : in.outputs) bytes += byte_size(type.dtype, type.shape());
  // Half-precision weights are converted once, whatever their size.
  const bool widens =
      node.type == "Cast" && in.output().dtype == DType::float32 && is_half(types[0]->dtype);
  const size_t added = widens ? 0 : bytes - std::min(bytes, read_bytes);
  if (added > limits::folded_growth_bytes || growth + added > limits::folded_total_bytes)
    return false;
  growth += added;

  // A weight that is only rearranged or widened stays in its file until it is packed.
  const bool lazy = (widens || op->traits().moved.contains(0)) && inputs->size() == 1 &&
                    node.outputs.size() == 1 &&
                    graph.constant(node.inputs[0])->file_range() != nullptr;
  if (lazy) {
    graph.set_constant(node.outputs[0], deferred(op, *inputs, in.output()));
    return true;
  }
  const auto results = evaluate_constants(*op, *inputs, in.outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    graph.set_constant(node.outputs[i], Constant(results[i].tensor()));
  }
  return true;
}

}  // namespace

bool fold_constants(Graph& graph) {
  bool revealed = false;
  size_t growth = 0;
  for (const Node& node : graph.nodes) {
    const auto known = [&](ValueId value) { return graph.type(value).known != nullptr; };
    if (std::ranges::all_of(node.outputs, known)) {
      for (const ValueId output : node.outputs) {
        graph.set_constant(output, Constant(*graph.type(output).known));
      }
      continue;
    }
    try {
      if (fold(graph, node, growth))
        revealed = revealed || std::ranges::any_of(node.outputs, known);
    } catch (const Error&) {
      continue;  // The node stays, and reports its fault if it is ever run.
    }
  }
  tidy(graph);
  return revealed;
}

}  // namespace troupe
