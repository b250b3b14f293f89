// Normalisations and losses that are written out in terms of reductions.
#include "graph/ops/composite.hpp"

namespace troupe {
namespace {

using Values = std::vector<ValueId>;
using Definition = Composite::Definition;

Attributes axis_of(int64_t axis) { return {{"axis", axis}}; }

Definition log_sum_exp(AttributeReader& attributes) {
  const Attributes keeping{{"noop_with_empty_axes", attributes.integer("noop_with_empty_axes", 0)}};
  Attributes asked = keeping;
  asked["keepdims"] = attributes.integer("keepdims", 1);
  return [=](Expansion& e) -> Values {
    const ValueId x = e.source().input(0);
    const ValueId axes = e.source().input(1);
    // Taking out the largest element keeps the exponentials finite.
    const ValueId top = e.add("ReduceMax", {x, axes}, keeping);
    const ValueId shift = e.add("Where", {e.add("IsInf", {top}), e.like(0, x), top});
    const ValueId sum = e.add("ReduceSum", {e.add("Exp", {e.add("Sub", {x, shift})}), axes}, asked);
    return {e.add("Add", {e.add("Log", {sum}), e.add("ReduceMax", {shift, axes}, asked)})};
  };
}

Definition lp_normalization(AttributeReader& attributes) {
  const int64_t p = attributes.integer("p", 2);
  if (p != 1 && p != 2) fail("p is {}, but must be 1 or 2", p);
  return [p, axis = attributes.integer("axis", -1)](Expansion& e) -> Values {
    const ValueId x = e.source().input(0);
    const ValueId norm = e.add(p == 1 ? "ReduceL1" : "ReduceL2", {x, e.integers({axis})});
    const ValueId is_zero = e.add("Equal", {norm, e.like(0, x)});
    return {e.add("Div", {x, e.add("Where", {is_zero, e.like(1, x), norm})})};
  };
}

Definition mean_variance_normalization(AttributeReader& attributes) {
  return [listed = attributes.find<Ints>("axes").value_or(Ints{0, 2, 3})](Expansion& e) -> Values {
    const ValueId x = e.source().input(0);
    const ValueId axes = e.integers(listed);
    const ValueId centred = e.add("Sub", {x, e.add("ReduceMean", {x, axes})});
    const ValueId variance = e.add("ReduceMean", {e.add("Mul", {centred, centred}), axes});
    return {e.add("Div", {centred, e.add("Add", {e.add("Sqrt", {variance}), e.like(1e-9, x)})})};
  };
}

Definition group_normalization(AttributeReader& attributes) {
  const auto groups = attributes.require<int64_t>("num_groups");
  if (groups < 1) fail("num_groups is {}", groups);
  return [groups, epsilon = attributes.real("epsilon", 1e-5F)](Expansion& e) -> Values {
    Values inputs = e.source().inputs;
    inputs[0] = e.add("Reshape", {inputs[0], e.integers({0, groups, -1})});
    const ValueId y = e.add("InstanceNormalization", inputs, Attributes{{"epsilon", epsilon}});
    return {e.add("Reshape", {y, e.add("Shape", {e.source().input(0)})})};
  };
}

Definition local_response(AttributeReader& attributes) {
  const auto size = attributes.require<int64_t>("size");
  if (size < 1 || size > 1024) fail("size is {}, but must be from 1 to 1024", size);
  return [size, alpha = attributes.real("alpha", 1e-4F), beta = attributes.real("beta", 0.75F),
          bias = attributes.real("bias", 1)](Expansion& e) -> Values {
    const ValueId x = e.source().input(0);
    const ValueId channels = e.integers({1});
    const ValueId squares = e.add(
        "Pad", {e.add("Mul", {x, x}), e.integers({(size - 1) / 2, size / 2}), no_value, channels});
    Values window;
    for (int64_t i = 0; i < size; ++i) {
      const ValueId end = e.integers({i + 1 == size ? INT64_MAX : i + 1 - size});
      window.push_back(e.add("Slice", {squares, e.integers({i}), end, channels}));
    }
    const ValueId scaled = e.add("Mul", {e.add("Mean", window), e.like(alpha, x)});
    const ValueId logarithm = e.add("Log", {e.add("Add", {scaled, e.like(bias, x)})});
    return {e.add("Mul", {x, e.add("Exp", {e.add("Mul", {logarithm, e.like(-beta, x)})})})};
  };
}

/// The second output, which only SoftmaxCrossEntropyLoss has, is the log-probabilities.
template <bool FromScores>
Definition loss(AttributeReader& attributes) {
  enum class Total : uint8_t { mean, sum, none };
  return [total = attributes.choice<Total>("reduction", {"mean", "sum", "none"}),
          ignored = attributes.find<int64_t>("ignore_index")](Expansion& e) -> Values {
    const Node& node = e.source();
    const ValueId x = FromScores ? e.add("LogSoftmax", {node.input(0)}, axis_of(1)) : node.input(0);
    ValueId target =
        e.add("Cast", {node.input(1)}, Attributes{{"to", static_cast<int64_t>(DType::int64)}});
    const ValueId skipped =
        e.add("Equal", {target, e.constant(Tensor::scalar(ignored.value_or(INT64_MIN)))});
    const auto unless_skipped = [&](ValueId value) {
      return e.add("Where", {skipped, e.like(0, value), value});
    };
    target = unless_skipped(target);
    const ValueId classes = e.integers({1});
    const ValueId picked =
        e.add("GatherElements", {x, e.add("Unsqueeze", {target, classes})}, axis_of(1));
    const ValueId weight = unless_skipped(
        node.input(2) != no_value ? e.add("Gather", {node.input(2), target}) : e.like(1, x));
    const ValueId each =
        unless_skipped(e.add("Neg", {e.add("Mul", {e.add("Squeeze", {picked, classes}), weight})}));
    if (total == Total::none) return {each, x};
    const auto sum = [&](ValueId value) {
      return e.add("ReduceSum", {value}, Attributes{{"keepdims", int64_t{0}}});
    };
    return {total == Total::sum ? sum(each) : e.add("Div", {sum(each), sum(weight)}), x};
  };
}

/// LayerNormalization with its second and third outputs.
Definition layer_statistics(AttributeReader& attributes) {
  return [axis = attributes.integer("axis", -1), epsilon = attributes.real("epsilon", 1e-5F),
          stash = attributes.integer("stash_type", 1)](Expansion& e) -> Values {
    const Node& node = e.source();
    const ValueId x = e.add("Cast", {node.input(0)}, Attributes{{"to", stash}});
    const ValueId inner = e.add("Shape", {x}, Attributes{{"start", axis}});
    const ValueId ones = e.add("Expand", {e.integers({1}), e.add("Shape", {inner})});
    const ValueId shape =
        e.add("Concat", {e.add("Shape", {x}, Attributes{{"end", axis}}), ones}, axis_of(0));
    const auto mean_of = [&](ValueId value) {
      const ValueId rows = e.add("Flatten", {value}, axis_of(axis));
      return e.add("Reshape", {e.add("ReduceMean", {rows, e.integers({1})}), shape});
    };
    const ValueId mean = mean_of(x);
    const ValueId centred = e.add("Sub", {x, mean});
    const ValueId variance =
        e.add("Add", {mean_of(e.add("Mul", {centred, centred})), e.like(epsilon, x)});
    return {e.add(node.type, node.inputs, node.attributes), mean,
            e.add("Reciprocal", {e.add("Sqrt", {variance})})};
  };
}

}  // namespace

std::vector<OpSpec> statistics_ops() {
  return {
      composite("ReduceLogSumExp", 1, 2, log_sum_exp),
      composite("LpNormalization", 1, 1, lp_normalization),
      composite("MeanVarianceNormalization", 1, 1, mean_variance_normalization),
      composite("GroupNormalization", 3, 3, group_normalization),
      composite("LayerNormalization", 2, 3, layer_statistics, 3),
      composite("LRN", 1, 1, local_response),
      composite("NegativeLogLikelihoodLoss", 2, 3, loss<false>),
      composite("SoftmaxCrossEntropyLoss", 2, 3, loss<true>, 2),
  };
}

}  // namespace troupe
