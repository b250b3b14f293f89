// Flatten(Pool(Relu(Conv(x))))   =>   Flatten(to plain(Pool(Relu(Conv(to channels last(x))))))
//
// Convolution wants channels last. Operators that do not mind keep what they are given,
// so a network changes layout once on the way in and once on the way out.
#include <map>

#include "graph/ops/elementwise.hpp"
#include "graph/ops/movement.hpp"
#include "graph/ops/quantization.hpp"
#include "graph/ops/reduction.hpp"
#include "graph/ops/registry.hpp"
#include "graph/ops/window.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

/// Whether a tensor, padded to `rank` axes, is stored alike in both layouts.
bool is_indifferent(Dims dims, size_t rank) {
  dims.insert(dims.begin(), rank - dims.size(), 1);
  return dims[1] == 1 || product(dims, 2) == 1;
}

bool requantizes(const Node& node) {
  return node.as<Requantize>() != nullptr || node.type == "DynamicQuantizeLinear";
}

/// Whether an input is plain, whatever the layout of the others.
bool is_parameter(const Node& node, size_t input) {
  if (node.as<Weighted>() != nullptr) return input != Weighted::data && input != Weighted::residual;
  return (requantizes(node) || node.op->traits().keeps_layout) && input != 0;
}

class Chooser {
 public:
  explicit Chooser(Editor& editor) : editor_(editor) {}

  void choose(Node& node) {
    if (is_mean_of_images(node))
      editor_.replace(node, make_node("GlobalAveragePool", {node.input(0)}));
    const Layout layout = layout_for(node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (input == no_value || node.op->traits().reads_only_shapes) continue;
      if (is_parameter(node, i)) {
        input = in_layout(input, Layout::plain, node.label);
        continue;
      }
      const bool as_is =
          layout == Layout::channels_last && node.as<Elementwise>() != nullptr &&
          is_indifferent(*editor_.dims(input), editor_.dims(node.outputs[0])->size());
      if (!as_is) input = in_layout(input, layout, node.label);
    }
    const size_t alike = node.op->traits().keeps_layout ? node.outputs.size() : 1;
    for (const ValueId output : std::span(node.outputs).first(alike)) {
      editor_.graph().values[output].type.layout = layout;
    }
  }

  ValueId in_layout(ValueId value, Layout layout, const std::string& label) {
    if (editor_.type(value).layout == layout) return value;
    const auto [entry, added] = converted_.try_emplace(value);
    if (!added) return entry->second;
    const Dims& dims = *editor_.dims(value);
    const auto op = std::make_shared<const Relayout>(layout, is_indifferent(dims, dims.size()));
    return entry->second = editor_.add({.type = "Relayout", .inputs = {value}, .op = op}, label);
  }

 private:
  /// Squeeze-and-excitation blocks are exported so, and the pool takes either layout.
  [[nodiscard]] bool is_mean_of_images(const Node& node) const {
    const Constant* axes = editor_.graph().constant(node.input(1));
    if (node.type != "ReduceMean" || axes == nullptr || !node.as<Reduce>()->keeps_dims() ||
        editor_.type(node.input(0)).layout == Layout::plain) {
      return false;
    }
    std::vector spatial(editor_.dims(node.input(0))->size(), true);
    spatial[0] = spatial[1] = false;
    return node.as<Reduce>()->reduced_axes(axes->read().to_vector<int64_t>(), spatial.size()) ==
           spatial;
  }

  [[nodiscard]] Layout layout_for(const Node& node) const {
    const Dims* dims = editor_.dims(node.outputs[0]);
    if (dims == nullptr || node.op->traits().dynamic) return Layout::plain;
    if (node.as<PackedConv>() != nullptr || node.type == "IntegerConv")
      return Layout::channels_last;
    if (node.op->traits().keeps_layout || node.as<WindowPool>() != nullptr)
      return editor_.type(node.input(0)).layout;
    if (requantizes(node)) {
      const auto is_single = [&](ValueId value) {
        return value == no_value ||
               (editor_.dims(value) != nullptr && product(*editor_.dims(value)) == 1);
      };
      return is_single(node.input(1)) && is_single(node.input(2))
                 ? editor_.type(node.input(0)).layout
                 : Layout::plain;
    }
    if (node.as<Elementwise>() == nullptr && node.as<Concat>() == nullptr &&
        node.as<QuantizedElementwise>() == nullptr && node.type != "GlobalAveragePool" &&
        node.type != "GlobalMaxPool") {
      return Layout::plain;
    }
    const auto is_last = [&](ValueId input) { return editor_.type(input).layout != Layout::plain; };
    const auto can_follow = [&](ValueId input) {
      return editor_.dims(input)->size() == dims->size() ||
             (!is_last(input) && is_indifferent(*editor_.dims(input), dims->size()));
    };
    return std::ranges::any_of(node.inputs, is_last) && std::ranges::all_of(node.inputs, can_follow)
               ? Layout::channels_last
               : Layout::plain;
  }

  Editor& editor_;
  std::map<ValueId, ValueId> converted_;
};

}  // namespace

void choose_layouts(Graph& graph) {
  Editor editor(graph);
  Chooser chooser(editor);
  const size_t count = graph.nodes.size();
  for (size_t i = 0; i < count; ++i) chooser.choose(graph.nodes[i]);
  for (auto& output : graph.outputs) {
    output.value = chooser.in_layout(output.value, Layout::plain, "output \"" + output.name + "\"");
  }
  tidy(graph);
}

}  // namespace troupe
