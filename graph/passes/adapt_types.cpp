// Relu(Conv(x: float16))   =>   to float16(Relu(Conv(to float32(x))))
// MaxPool(x: uint8)        =>   to uint8(MaxPool(to float32(x)))
// Gather(x: string, i)     =>   the same Gather, run on codes that stand for the strings
// CastLike(x, y)           =>   Cast(x)
//
// This is how each kernel serves the element types that it was not built for. Half precision is a
// storage format: it is widened where it enters, and rounded again only where it leaves or is cast.
#include <unordered_map>

#include "graph/kernels/wide.hpp"
#include "graph/ops/algebra.hpp"
#include "graph/ops/registry.hpp"
#include "graph/ops/strings.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

using Adaptation = Inference::Adaptation;

class Adapter {
 public:
  explicit Adapter(Graph& graph) : graph_(graph) {}

  /// Says whether it changed the node.
  bool adapt(Node& node) {
    if (node.type == "CastLike") return resolve_cast(node);
    if (node.as<Operator>() == nullptr) return false;
    const auto types = graph_.input_types(node);
    const auto is_float32 = [](const Type* t) {
      return t == nullptr || t->dtype == DType::float32;
    };
    if (std::ranges::all_of(types, is_float32)) return false;
    Inference in(types, node.outputs.size());
    in.adaptable = true;
    try {
      apply_rule(*node.op, in);
    } catch (const Error&) {
      return false;  // Inference has reported it.
    }
    if (in.adapted == DType::string) {
      use_codes(node, in);
      return true;
    }
    if (node.type == "MatMul" && in.adaptation != Adaptation::none && !is_half(in.adapted)) {
      // Products of doubles and integers would lose digits as float32.
      node.type = "WideMatMul";
      node.op = make_wide_matmul();
      return true;
    }
    return widen(node, in);
  }

 private:
  bool resolve_cast(Node& node) {
    const DType to = graph_.type(node.input(1)).dtype;
    if (to == DType::undefined) return false;
    node.type = "Cast";
    node.inputs.pop_back();
    node.attributes = {{"to", static_cast<int64_t>(to)}};
    node.op = make_op(node);
    adapt(node);
    return true;
  }

  static void use_codes(Node& node, const Inference& in) {
    node.op =
        node.type == "Cast" ? make_text_cast(in.outputs[0].dtype) : on_string_codes(node.op, in);
    // Other passes must not take it for the numeric operator.
    node.type = "String" + node.type;
  }

  bool widen(Node& node, const Inference& before) {
    const Traits& traits = node.op->traits();
    // These take half precision as it is, but need not wait for a value to be rounded.
    const bool content = node.type == "Cast" || traits.reads_only_shapes;
    bool changed = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (input == no_value || graph_.type(input).kind != Value::Kind::tensor) continue;
      const DType dtype = graph_.type(input).dtype;
      const bool asked = before.adaptation != Adaptation::none && dtype == before.adapted &&
                         !traits.shape_inputs.contains(i);
      if (asked ||
          (is_half(dtype) && !traits.dynamic && (!content || unrounded_.contains(input)))) {
        input = as_float32(input, node);
        changed = true;
      }
    }
    if (!changed) return false;

    const auto types = graph_.input_types(node);
    Inference after(types, node.outputs.size());
    apply_rule(*node.op, after);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const DType dtype = before.outputs[i].dtype;
      if (after.output(i).dtype == dtype || dtype == DType::undefined) continue;
      const ValueId narrow = node.outputs[i];
      node.outputs[i] = graph_.add_value(graph_.values[narrow].name + "/float32", after.output(i));
      add_cast(node.outputs[i], dtype, narrow, node);
      if (is_half(dtype)) unrounded_[narrow] = node.outputs[i];
    }
    return true;
  }

  ValueId as_float32(ValueId value, const Node& reader) {
    if (const auto known = unrounded_.find(value); known != unrounded_.end()) return known->second;
    const auto [entry, added] = widened_.try_emplace(value);
    if (added) {
      entry->second = graph_.add_value(graph_.values[value].name + "/float32",
                                       Type::tensor(DType::float32, graph_.type(value).dims));
      add_cast(value, DType::float32, entry->second, reader);
    }
    return entry->second;
  }

  void add_cast(ValueId from, DType dtype, ValueId to, const Node& source) {
    Node cast = make_node("Cast", {from}, {{"to", static_cast<int64_t>(dtype)}});
    cast.label = source.label;
    cast.origin = source.origin;
    cast.outputs = {to};
    graph_.nodes.push_back(std::move(cast));
  }

  Graph& graph_;
  /// The float32 value that a half-precision one is rounded from, and that which any is cast to.
  std::unordered_map<ValueId, ValueId> unrounded_;
  std::unordered_map<ValueId, ValueId> widened_;
};

}  // namespace

bool adapt_types(Graph& graph) {
  Adapter adapter(graph);
  bool changed = false;
  const size_t count = graph.nodes.size();
  for (size_t i = 0; i < count; ++i) changed = adapter.adapt(graph.nodes[i]) || changed;
  if (changed) tidy(graph);
  return changed;
}

}  // namespace troupe
