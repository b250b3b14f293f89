// Gather(Linear(Attention(Linear(x), mask)), 0)
//     =>   r = RealTokens(mask); Gather(Linear(Attention(Linear(x, r), mask, r), r), 0)
//
// Attention hides padded tokens from the others. If the model's outputs do not hold them either, as
// in a classifier or after masked pooling, nothing reads them, and products give zeros there.
#include "graph/ops/attention.hpp"
#include "graph/ops/elementwise.hpp"
#include "graph/ops/normalization.hpp"
#include "graph/ops/weighted.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

/// Tensors of tokens are [batch, tokens, ...], and the first Attention says how they are padded.
class PaddingSkipper {
 public:
  PaddingSkipper(Editor& editor, const Node& attention)
      : editor_(editor),
        graph_(editor.graph()),
        attention_(attention),
        padding_is_read_(graph_.values.size()),
        follows_products_(graph_.values.size()) {}

  void run() {
    for (const Node& node : graph_.nodes) {
      const bool follows = node.as<Linear>() != nullptr || node.as<Attention>() != nullptr ||
                           std::ranges::any_of(node.inputs, [&](ValueId v) { return is_late(v); });
      for (const ValueId output : node.outputs) follows_products_[output] = follows;
    }
    const ValueId mask = attention_.input(Attention::mask);
    const ValueId bias = attention_.input(Attention::bias);
    if ((mask == no_value && bias == no_value) || !is_usable(mask) || !is_usable(bias)) {
      return;
    }

    for (const auto& output : graph_.outputs) padding_is_read_[output.value] = true;
    std::vector<Node*> spared;
    for (Node& node : std::views::reverse(graph_.nodes)) {
      const bool is_spared = node.outputs.size() == 1 && holds_tokens(node.outputs[0]) &&
                             !padding_is_read_[node.outputs[0]] && keeps_tokens_apart(node);
      if (is_spared && is_late(node.outputs[0])) spared.push_back(&node);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] != no_value && reads_padding(node, i, is_spared)) {
          padding_is_read_[node.inputs[i]] = true;
        }
      }
    }
    // Keys and values alone are too little to be worth it.
    if (std::ranges::none_of(spared, [](Node* node) { return node->as<Attention>() != nullptr; })) {
      return;
    }
    const ValueId real = editor_.add(
        {.type = "RealTokens",
         .inputs = {mask, bias, shares_},
         .op = std::make_shared<const RealTokens>(attention_.as<Attention>()->settings())},
        attention_.label);
    for (Node* node : spared) {
      // Traces are compared by the names of tensors, and this is no longer the one that had it.
      graph_.values[node->outputs[0]].name += "[unpadded]";
      if (node->as<Linear>() == nullptr && node->as<Attention>() == nullptr) continue;
      node->inputs.resize(
          node->as<Linear>() != nullptr ? Linear::real_tokens : size_t{Attention::real_tokens},
          no_value);
      node->inputs.push_back(real);
    }
    tidy(graph_);
  }

 private:
  /// Whether `value` comes after a node that could be told of padding, and so cannot decide it.
  [[nodiscard]] bool is_late(ValueId value) const {
    return value != no_value && follows_products_[value];
  }

  /// Whether a mask or bias is omitted, or has all four axes and is known early.
  [[nodiscard]] bool is_usable(ValueId value) const {
    const Dims* dims = editor_.dims(value);
    return value == no_value || (dims != nullptr && dims->size() == 4 && !is_late(value));
  }

  [[nodiscard]] bool holds_tokens(ValueId value) const {
    return editor_.float_dims(value) != nullptr && editor_.dims(value)->size() >= 3;
  }

  [[nodiscard]] bool keeps_tokens_apart(const Node& node) const {
    if (const auto* attention = node.as<Attention>()) {
      return attention->settings().output_order == Ints{0, 2, 1, 3};
    }
    if (const auto* norm = node.as<LayerNorm>()) {
      return norm->axis(editor_.dims(node.outputs[0])->size()) >= 2;
    }
    if (node.type == "Reshape" && holds_tokens(node.input(0))) {
      const Dims& dims = *editor_.dims(node.outputs[0]);
      return std::equal(dims.begin(), dims.begin() + 2, editor_.dims(node.input(0))->begin());
    }
    return node.as<Linear>() != nullptr || node.as<Elementwise>() != nullptr;
  }

  bool reads_padding(const Node& node, size_t i, bool is_spared) {
    if (node.op->traits().reads_only_shapes) return false;
    if (!holds_tokens(node.inputs[i])) return true;
    if (const auto* attention = node.as<Attention>()) {
      const Attention::Settings& settings = attention->settings();
      const Attention::Settings& first = attention_.as<Attention>()->settings();
      if (i > Attention::value) return true;
      if (settings.operands[i].order !=
          (i == Attention::key ? Ints{0, 2, 3, 1} : Ints{0, 2, 1, 3})) {
        return true;
      }
      if (i == Attention::query) return !is_spared;
      return node.input(Attention::mask) != attention_.input(Attention::mask) ||
             node.input(Attention::bias) != attention_.input(Attention::bias) ||
             settings.mask_when != first.mask_when || settings.fill != first.fill;
    }
    if (!is_spared) return !takes_first_token(node) && !multiplies_by_shares(node, i);
    // Broadcasting to more axes would move the tokens to another.
    return node.type != "Reshape" &&
           editor_.dims(node.inputs[i])->size() != editor_.dims(node.outputs[0])->size();
  }

  [[nodiscard]] bool takes_first_token(const Node& node) const {
    if (node.type != "Gather") return false;
    const Constant* index = graph_.constant(node.input(1));
    const int64_t axis = AttributeReader(node.attributes).integer("axis", 0);
    return (axis == 1 || axis == 1 - std::ssize(*editor_.dims(node.input(0)))) &&
           index != nullptr && index->shape().count() == 1 && index->read().item<int64_t>() == 0;
  }

  /// Masked pooling starts so. The tokens that have a share then count as real, and the others
  /// come to zero as long as they are finite.
  bool multiplies_by_shares(const Node& node, size_t i) {
    if (node.type != "Mul") return false;
    const ValueId shares = node.input(1 - i);
    const Node* source = editor_.producer(node.input(i));
    if (source != nullptr && source->as<LayerNorm>() != nullptr &&
        source->as<LayerNorm>()->epsilon() > 0) {
      source = editor_.producer(source->input(0));
    }
    const bool fits =
        source != nullptr && source->as<Linear>() != nullptr && holds_tokens(shares) &&
        editor_.dims(shares)->size() == editor_.dims(node.input(i))->size() && !is_late(shares) &&
        graph_.constant(shares) == nullptr && (shares_ == no_value || shares_ == shares);
    if (fits) shares_ = shares;
    return fits;
  }

  Editor& editor_;
  Graph& graph_;
  const Node& attention_;
  std::vector<bool> padding_is_read_;
  std::vector<bool> follows_products_;
  ValueId shares_ = no_value;
};

}  // namespace

void skip_padding(Graph& graph) {
  const auto attention =
      std::ranges::find_if(graph.nodes, [](const Node& node) { return node.type == "Attention"; });
  if (attention == graph.nodes.end()) return;
  Editor editor(graph);
  PaddingSkipper(editor, *attention).run();
}

}  // namespace troupe
