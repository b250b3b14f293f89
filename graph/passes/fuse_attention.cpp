// Transpose(MatMul(Softmax(mask(scale(MatMul(Transpose(q), Transpose(k))))), Transpose(v)))
//     =>   Attention(q, k, v, mask)
//
// The mask is a Where, an Add or both. Scaling may be done to the scores, to q or to k.
#include <cmath>
#include <numeric>

#include "graph/ops/attention.hpp"
#include "graph/ops/movement.hpp"
#include "graph/ops/normalization.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

class Matcher {
 public:
  Matcher(const Editor& editor, size_t rank) : editor_(editor), rank_(rank) {
    settings.output_order = in_place();
  }

  /// Matches what feeds the second product, or returns false.
  bool match(const Node& product) {
    const Node* softmax = editor_.sole(product.input(0), "Softmax");
    if (softmax == nullptr || !has_rank(softmax->input(0)) ||
        softmax->as<Softmax>()->axis(rank_) != rank_ - 1) {
      return false;
    }
    label = softmax->label;
    return operand(Attention::value, product.input(1)) && biased(softmax->input(0));
  }

  Attention::Settings settings;
  std::vector<ValueId> inputs = std::vector(5, no_value);
  std::string label;

 private:
  [[nodiscard]] Ints in_place() const {
    Ints order(rank_);
    std::iota(order.begin(), order.end(), 0);
    return order;
  }

  [[nodiscard]] bool has_rank(ValueId value) const {
    return editor_.float_dims(value) != nullptr && editor_.dims(value)->size() == rank_;
  }

  bool biased(ValueId value) {
    const Node* sum = editor_.sole(value, "Add");
    if (sum == nullptr) return masked(value);
    const Matcher before = *this;
    return std::ranges::any_of(either_order(*sum), [&](auto pair) {
      settings = before.settings;
      inputs = before.inputs;
      inputs[Attention::bias] = pair.second;
      return masked(pair.first);
    });
  }

  bool masked(ValueId value) {
    if (const Node* where = editor_.sole(value, "Where")) {
      settings.mask_when = editor_.scalar(where->input(1)).has_value();
      const auto fill = editor_.scalar(where->input(settings.mask_when ? 1 : 2));
      if (!fill) return false;
      settings.fill = *fill;
      value = where->input(settings.mask_when ? 2 : 1);
      inputs[Attention::mask] = unexpanded(where->input(0), value);
    }
    const Node* product = editor_.sole(unscaled(value), "MatMul");
    return product != nullptr && operand(Attention::query, product->input(0)) &&
           operand(Attention::key, product->input(1));
  }

  /// A mask need not be expanded to the shape that the scores have without it.
  [[nodiscard]] ValueId unexpanded(ValueId mask, ValueId scores) const {
    const Node* expand = editor_.producer(mask, "Expand");
    if (expand == nullptr || !has_rank(scores)) return mask;
    return editor_.type(expand->input(1)).contents == *editor_.dims(scores) ? expand->input(0)
                                                                            : mask;
  }

  /// Looks through multiplications by constants, and gathers them in the scale.
  ValueId unscaled(ValueId value) {
    while (const Node* node = editor_.sole(value)) {
      const auto pairs = either_order(*node);
      const bool divides = node->type == "Div";
      const auto* pair =
          std::ranges::find_if(pairs, [&](auto p) { return editor_.scalar(p.second).has_value(); });
      if (pair == pairs.end() || !(node->type == "Mul" || (divides && pair == pairs.begin())))
        break;
      const float number = editor_.scalar(pair->second).value_or(0);
      const float scale = divides ? settings.scale / number : settings.scale * number;
      if (!std::isnormal(scale) || !has_rank(pair->first)) break;
      settings.scale = scale;
      value = pair->first;
    }
    return value;
  }

  bool operand(Attention::Input which, ValueId value) {
    const auto look_through_scale = [&] {
      value = which == Attention::value ? value : unscaled(value);
    };
    look_through_scale();
    if (!has_rank(value)) return false;
    Ints order = in_place();
    if (const Node* transpose = editor_.producer(value, "Transpose")) {
      const Ints turned = transpose->as<Transpose>()->order(rank_);
      // The kernel needs the rows of q contiguous, and is fast if k and v are so either way round.
      const auto last = std::ssize(turned) - 1;
      if (turned.back() == last || (which != Attention::query && turned[rank_ - 2] == last)) {
        order = turned;
        value = transpose->input(0);
        look_through_scale();
      }
    }
    inputs[which] = value;
    settings.operands[which].order = order;
    return true;
  }

  const Editor& editor_;
  size_t rank_;
};

void fuse_output_transpose(Editor& editor, Node& node, size_t rank) {
  const Node* inner = editor.sole(node.input(0), "Attention");
  const Ints order = node.as<Transpose>()->order(rank);
  if (inner == nullptr || order.back() != std::ssize(order) - 1) return;
  auto settings = inner->as<Attention>()->settings();
  if (!std::ranges::is_sorted(settings.output_order)) return;
  settings.output_order = order;
  editor.replace(node, {.type = "Attention",
                        .label = inner->label,
                        .inputs = inner->inputs,
                        .op = std::make_shared<const Attention>(settings)});
}

}  // namespace

void fuse_attention(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    const Dims* dims = editor.float_dims(node.outputs[0]);
    if (dims == nullptr || (dims->size() != 3 && dims->size() != 4)) return;
    if (node.type == "Transpose") return fuse_output_transpose(editor, node, dims->size());
    if (Matcher matcher(editor, dims->size()); node.type == "MatMul" && matcher.match(node)) {
      editor.replace(node, {.type = "Attention",
                            .label = matcher.label,
                            .inputs = matcher.inputs,
                            .op = std::make_shared<const Attention>(matcher.settings)});
    }
  });
}

}  // namespace troupe
