// Gather(LayerNorm(Linear(x) + y), i)
//     =>   Gather(LayerNorm(Linear(Gather(x, [i])) + Gather(y, [i])), 0)
//
// A classifier reads only its first token, and a language model often only its last, so the nodes
// after the last attention need not compute the others.
#include "graph/ops/elementwise.hpp"
#include "graph/ops/normalization.hpp"
#include "graph/ops/registry.hpp"
#include "graph/ops/weighted.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

/// The nodes that compute an axis position by position, for the sake of one Gather alone. The axis
/// is counted from the end, which broadcasting leaves as it is.
class Tail {
 public:
  Tail(Editor& editor, ValueId end, size_t from_end)
      : editor_(editor), from_end_(from_end), length_(size_along(end)) {
    std::vector<ValueId> pending{end};
    std::map<ValueId, size_t> uses_within;
    while (!pending.empty()) {
      const ValueId value = pending.back();
      pending.pop_back();
      Node* node = editor.producer(value);
      if (++uses_within[value] != editor.uses(value) || node == nullptr || !can_narrow(*node))
        continue;
      nodes_.push_back(node);
      for (const ValueId* input : along_axis(*node)) pending.push_back(*input);
    }
  }

  [[nodiscard]] bool is_worth_narrowing() const {
    return length_ != 1 &&
           std::ranges::any_of(nodes_, [](Node* node) { return node->as<Linear>() != nullptr; });
  }

  void narrow(int64_t position, const std::string& label) {
    Graph& graph = editor_.graph();
    const ValueId index =
        graph.add_constant("position", Constant(Tensor::of<int64_t>({1}, {position})));
    const Attributes axis{{"axis", -static_cast<int64_t>(from_end_)}};
    std::map<ValueId, ValueId> narrowed;
    for (Node* node : std::views::reverse(nodes_)) {
      for (ValueId* input : along_axis(*node)) {
        const auto [entry, is_new] = narrowed.try_emplace(*input);
        if (is_new) entry->second = editor_.add(make_node("Gather", {*input, index}, axis), label);
        *input = entry->second;
      }
      narrowed.emplace(node->outputs[0], node->outputs[0]);
    }
    for (const Node* node : nodes_) {
      ValueInfo& output = graph.values[node->outputs[0]];
      Dims dims = output.type.dims.value_or(Dims());
      dims[dims.size() - from_end_] = 1;
      output.type = Type::tensor(output.type.dtype, dims);
      // Traces are compared by the names of tensors, and this is no longer the one that had it.
      output.name += fmt::format("[{}]", position);
    }
  }

 private:
  [[nodiscard]] Dim size_along(ValueId value) const {
    const Dims* dims = editor_.dims(value);
    if (dims == nullptr) return Dim::size();
    return dims->size() < from_end_ ? 1 : (*dims)[dims->size() - from_end_];
  }

  /// The inputs that are not broadcast along the axis.
  [[nodiscard]] std::vector<ValueId*> along_axis(Node& node) const {
    std::vector<ValueId*> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_weight =
          node.as<Linear>() != nullptr && (i == Weighted::weights || i == Weighted::bias);
      if (node.inputs[i] != no_value && !is_weight && size_along(node.inputs[i]) != 1)
        inputs.push_back(&node.inputs[i]);
    }
    return inputs;
  }

  [[nodiscard]] bool can_narrow(Node& node) const {
    const Dims* dims = editor_.float_dims(node.outputs[0]);
    if (dims == nullptr || node.outputs.size() != 1) return false;
    const auto* norm = node.as<LayerNorm>();
    const bool keeps_positions_apart =
        node.as<Elementwise>() != nullptr || (node.as<Linear>() != nullptr && from_end_ > 1) ||
        (norm != nullptr && dims->size() - norm->axis(dims->size()) < from_end_);
    return keeps_positions_apart && std::ranges::all_of(along_axis(node), [&](ValueId* input) {
             return size_along(*input) == length_;
           });
  }

  Editor& editor_;
  size_t from_end_;
  Dim length_;
  /// Each comes before the producers of its inputs.
  std::vector<Node*> nodes_;
};

}  // namespace

void gather_early(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    if (node.type != "Gather") return;
    const Dims* dims = editor.float_dims(node.input(0));
    const Constant* index = graph.constant(node.input(1));
    if (dims == nullptr || index == nullptr || index->shape().count() != 1) return;
    const int64_t axis = AttributeReader(node.attributes).integer("axis", 0);
    if (axis >= std::ssize(*dims) || axis < -std::ssize(*dims)) return;
    Tail tail(editor, node.input(0), dims->size() - normalize_axis(axis, dims->size()));
    if (!tail.is_worth_narrowing()) return;
    const Tensor first = Tensor::of<int64_t>(index->shape(), {0});
    tail.narrow(index->read().item<int64_t>(), node.label);
    node.inputs[1] = graph.add_constant("position", Constant(first));
  });
}

}  // namespace troupe
