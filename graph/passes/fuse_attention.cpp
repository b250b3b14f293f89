// Transpose(MatMul(Softmax(mask(scale(MatMul(Transpose(q), Transpose(k))))), Transpose(v)))
//     =>   Attention(q, k, v, mask)
//
// The mask is a Where, an Add or both. Scaling may be done to the scores, to q or to k. BART and
// its kin fold heads into the batch axis around each product, and those Reshapes are looked
// through.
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
    const size_t rank = unfolded_ != nullptr ? 3 : rank_;
    if (softmax == nullptr || !has_rank(softmax->input(0), rank) ||
        softmax->as<Softmax>()->axis(rank) != rank - 1) {
      return false;
    }
    label = softmax->label;
    ValueId scores = softmax->input(0);
    // Masks are added between a Reshape to four axes and one back to three.
    if (const Node* fold = editor_.sole(scores, "Reshape"); fold != nullptr && rank != rank_) {
      folded_scores_ = editor_.dims(scores);
      scores = fold->input(0);
    } else if (rank != rank_) {
      return operand(Attention::value, product.input(1)) && multiplied(scores);
    }
    return operand(Attention::value, product.input(1)) && biased(scores);
  }

  /// The same, from the Reshape that takes the heads out of the second product's batch axis.
  bool match_folded(const Node& reshape) {
    const Node* product = editor_.sole(reshape.input(0), "MatMul");
    unfolded_ = editor_.dims(reshape.outputs[0]);
    return product != nullptr && is_fold(reshape.outputs[0], reshape.input(0)) && match(*product);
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

  [[nodiscard]] bool has_rank(ValueId value, size_t rank) const {
    return editor_.float_dims(value) != nullptr && editor_.dims(value)->size() == rank;
  }

  /// Whether these are [batch, heads, m, n] and [batch * heads, m, n].
  [[nodiscard]] bool is_fold(ValueId apart, ValueId folded) const {
    if (!has_rank(apart, 4) || !has_rank(folded, 3)) return false;
    const Dims& dims = *editor_.dims(apart);
    return dims[0] == (*unfolded_)[0] && dims[1] == (*unfolded_)[1] &&
           *editor_.dims(folded) == Dims{dims[0] * dims[1], dims[2], dims[3]};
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
    if (unfolded_ == nullptr) return multiplied(value);
    const Node* unfold = editor_.sole(value, "Reshape");
    return unfold != nullptr && is_fold(value, unfold->input(0)) &&
           *editor_.dims(unfold->input(0)) == *folded_scores_ && multiplied(unfold->input(0));
  }

  bool multiplied(ValueId value) {
    const Node* product = editor_.sole(unscaled(value), "MatMul");
    return product != nullptr && operand(Attention::query, product->input(0)) &&
           operand(Attention::key, product->input(1));
  }

  /// A mask need not be expanded to the shape that the scores have without it.
  [[nodiscard]] ValueId unexpanded(ValueId mask, ValueId scores) const {
    const Node* expand = editor_.producer(mask, "Expand");
    if (expand == nullptr || !has_rank(scores, rank_)) return mask;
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
      const Dims* dims = editor_.dims(value);
      if (!std::isnormal(scale) || dims == nullptr || !has_rank(pair->first, dims->size())) break;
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
    Ints order = in_place();
    if (unfolded_ != nullptr && !unfold(which, value, order)) return false;
    if (!has_rank(value, rank_)) return false;
    if (const Node* transpose = editor_.producer(value, "Transpose")) {
      const Ints inner = transpose->as<Transpose>()->order(rank_);
      Ints turned = order;
      for (int64_t& axis : turned) axis = inner[static_cast<size_t>(axis)];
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

  /// Goes back from an operand of three axes to the tensor of four that was folded into it.
  bool unfold(Attention::Input which, ValueId& value, Ints& order) const {
    if (const Node* transpose = editor_.producer(value, "Transpose")) {
      if (which == Attention::query || !has_rank(value, 3) ||
          transpose->as<Transpose>()->order(3) != Ints{0, 2, 1}) {
        return false;
      }
      order = {0, 1, 3, 2};
      value = transpose->input(0);
    }
    const Node* fold = editor_.producer(value, "Reshape");
    if (fold == nullptr || !is_fold(fold->input(0), value)) return false;
    value = fold->input(0);
    return true;
  }

  const Editor& editor_;
  size_t rank_;
  /// Where heads are folded: the result's four axes, and the three of the masked scores.
  const Dims* unfolded_ = nullptr;
  const Dims* folded_scores_ = nullptr;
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

void fuse(Graph& graph, bool folded) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    const Dims* dims = editor.float_dims(node.outputs[0]);
    if (dims == nullptr || (dims->size() != 3 && dims->size() != 4)) return;
    if (node.type == "Transpose") return fuse_output_transpose(editor, node, dims->size());
    if (node.type != (folded ? "Reshape" : "MatMul")) return;
    if (Matcher matcher(editor, dims->size());
        folded ? matcher.match_folded(node) : matcher.match(node)) {
      editor.replace(node, {.type = "Attention",
                            .label = matcher.label,
                            .inputs = matcher.inputs,
                            .op = std::make_shared<const Attention>(matcher.settings)});
    }
  });
}

}  // namespace

void fuse_attention(Graph& graph) {
  // Folded heads go first, as their products would also match alone, leaving the transposes.
  fuse(graph, true);
  fuse(graph, false);
}

}  // namespace troupe
