#include "graph/ops/composite.hpp"

#include "graph/ops/elementwise.hpp"
#include "graph/ops/normalization.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {

ValueId Expansion::add(std::string type, std::vector<ValueId> inputs, Attributes attributes,
                       std::shared_ptr<const Op> op) {
  return add_many(1, std::move(type), std::move(inputs), std::move(attributes), std::move(op))[0];
}

std::vector<ValueId> Expansion::add_many(size_t outputs, std::string type,
                                         std::vector<ValueId> inputs, Attributes attributes,
                                         std::shared_ptr<const Op> op) {
  Node node{std::move(type), source_.label, std::move(inputs), {}, std::move(attributes)};
  while (node.outputs.size() < outputs) {
    node.outputs.push_back(
        graph_.add_value(graph_.values[source_.outputs[0]].name + "/" + node.type));
  }
  node.origin = source_.origin;
  node.op = op ? std::move(op) : make_op(node);
  if (const auto* nested = node.as<Composite>()) {
    Expansion inner(graph_, node);
    return nested->expand(inner);
  }
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

ValueId Expansion::integers(const Ints& values) { return constant(to_tensor(values)); }

ValueId Expansion::like(double number, ValueId other) {
  return add("CastLike", {constant(Tensor::scalar(number)), other});
}

ValueId Expansion::constant(const Tensor& tensor) {
  return graph_.add_constant("", Constant(tensor));
}

namespace {

using Values = std::vector<ValueId>;
using Definition = Composite::Definition;
constexpr auto numeric = Elementwise::Typing::numeric;

ValueId combine(Expansion& e, const char* type, Primitive primitive, ValueId a, ValueId b) {
  return e.add(type, {a, b}, {},
               Elementwise::of(numeric, [=](Expr x, Expr y) { return x.apply(primitive, y); }));
}

ValueId scale(Expansion& e, ValueId value, double factor) {
  if (factor == 1) return value;
  return e.add("Scale", {value}, Attributes{{"factor", Tensor::scalar(factor)}},
               Elementwise::of(numeric, [=](Expr x) { return x * factor; }));
}

ValueId fold_inputs(Expansion& e, const char* type, Primitive primitive) {
  const Values& inputs = e.source().inputs;
  ValueId total = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) total = combine(e, type, primitive, total, inputs[i]);
  return total;
}

Values identity(Expansion& e) { return {e.source().input(0)}; }
Values sum(Expansion& e) { return {fold_inputs(e, "Add", Primitive::add)}; }
Values minimum(Expansion& e) { return {fold_inputs(e, "Min", Primitive::min)}; }
Values maximum(Expansion& e) { return {fold_inputs(e, "Max", Primitive::max)}; }

Values mean(Expansion& e) {
  return {scale(e, sum(e)[0], 1.0 / static_cast<double>(e.source().inputs.size()))};
}

Values clip(Expansion& e) {
  const Node& node = e.source();
  ValueId x = node.input(0);
  if (node.input(1) != no_value) x = combine(e, "Max", Primitive::max, x, node.input(1));
  if (node.input(2) != no_value) x = combine(e, "Min", Primitive::min, x, node.input(2));
  return {x};
}

Definition dropout(AttributeReader& attributes) {
  attributes.integer("seed", 0);  // It matters only in training.
  return [](Expansion& e) -> Values {
    const Constant* training = e.constant_input(2);
    if (e.source().input(2) != no_value && (training == nullptr || training->read().item<bool>())) {
      unsupported("training mode is not supported");
    }
    const ValueId x = e.source().input(0);
    return {x, e.add("Expand", {e.constant(Tensor::scalar(true)), e.add("Shape", {x})})};
  };
}

Definition gemm(AttributeReader& attributes) {
  return [transpose_a = attributes.flag("transA"), transpose_b = attributes.flag("transB"),
          alpha = attributes.real("alpha", 1),
          beta = attributes.real("beta", 1)](Expansion& e) -> Values {
    // A transpose that changes nothing still checks that its input is a matrix.
    const auto operand = [&](size_t i, bool transposed) {
      return e.add("Transpose", {e.source().input(i)},
                   Attributes{{"perm", transposed ? Ints{1, 0} : Ints{0, 1}}});
    };
    const ValueId product =
        scale(e, e.add("MatMul", {operand(0, transpose_a), operand(1, transpose_b)}), alpha);
    const ValueId c = e.source().input(2);
    return {c == no_value || beta == 0 ? product : e.add("Add", {product, scale(e, c, beta)})};
  };
}

Definition instance_normalization(AttributeReader& attributes) {
  return [epsilon = attributes.real("epsilon", 1e-5F)](Expansion& e) -> Values {
    const auto reshape = [&](size_t i, const Ints& shape) {
      return e.add("Reshape", {e.source().input(i), e.integers(shape)});
    };
    const ValueId normal =
        e.add("LayerNormalization", {reshape(0, {0, 0, -1})}, Attributes{{"epsilon", epsilon}},
              std::make_shared<const LayerNorm>(-1, epsilon, true));
    const ValueId y =
        e.add("Add", {e.add("Mul", {normal, reshape(1, {-1, 1})}), reshape(2, {-1, 1})});
    return {e.add("Reshape", {y, e.add("Shape", {e.source().input(0)})})};
  };
}

/// ReduceSum, between two optional elementwise steps.
OpSpec reduce_sum_of(std::string_view name, const char* before, const char* after) {
  return {name, 1, 2, [=](AttributeReader& attributes) {
            Attributes kept;
            kept["keepdims"] = attributes.integer("keepdims", 1);
            kept["noop_with_empty_axes"] = attributes.integer("noop_with_empty_axes", 0);
            return std::make_shared<const Composite>([=](Expansion& e) -> Values {
              ValueId x = e.source().input(0);
              if (before != nullptr) {
                x = e.add(before, Values(find_op(before)->required_inputs, x));
              }
              x = e.add("ReduceSum", {x, e.source().input(1)}, kept);
              return {after != nullptr ? e.add(after, {x}) : x};
            });
          }};
}

Definition compress(AttributeReader& attributes) {
  return [axis = attributes.find<int64_t>("axis")](Expansion& e) -> Values {
    const auto flat = [&](ValueId value) { return e.add("Reshape", {value, e.integers({-1})}); };
    const ValueId x = e.source().input(0);
    const ValueId kept = flat(e.add("NonZero", {flat(e.source().input(1))}));
    return {e.add("Gather", {axis ? x : flat(x), kept}, Attributes{{"axis", axis.value_or(0)}})};
  };
}

Definition center_crop_pad(AttributeReader& attributes) {
  return [listed = attributes.find<Ints>("axes")](Expansion& e) -> Values {
    const ValueId x = e.source().input(0);
    const ValueId axes = listed ? e.integers(*listed) : no_value;
    const ValueId shape = e.add("Shape", {x});
    const ValueId growth = e.add("Sub", {e.add("CastLike", {e.source().input(1), shape}),
                                         listed ? e.add("Gather", {shape, axes}) : shape});
    const ValueId before = e.add("Div", {growth, e.integers({2})});
    const ValueId pads =
        e.add("Concat", {before, e.add("Sub", {growth, before})}, Attributes{{"axis", int64_t{0}}});
    return {e.add("Pad", {x, pads, no_value, axes})};
  };
}

Definition hardmax(AttributeReader& attributes) {
  return [axis = attributes.integer("axis", -1)](Expansion& e) -> Values {
    const ValueId x = e.source().input(0);
    const ValueId best = e.add("ArgMax", {x}, Attributes{{"axis", axis}, {"keepdims", int64_t{0}}});
    const ValueId depth = e.add("Gather", {e.add("Shape", {x}), e.integers({axis})});
    return {e.add("OneHot", {best, depth, e.add("CastLike", {e.integers({0, 1}), x})},
                  Attributes{{"axis", axis}})};
  };
}

}  // namespace

OpSpec composite(std::string_view name, size_t required_inputs, size_t max_inputs,
                 Values (*definition)(Expansion&)) {
  return spec<Composite>(name, required_inputs, max_inputs, 1, definition);
}

OpSpec composite(std::string_view name, size_t required_inputs, size_t max_inputs,
                 Definition (*define)(AttributeReader&), size_t max_outputs) {
  const auto make = [=](AttributeReader& a) {
    return std::make_shared<const Composite>(define(a));
  };
  return {name, required_inputs, max_inputs, make, max_outputs};
}

std::vector<OpSpec> composite_ops() {
  return {
      composite("Identity", 1, 1, identity),
      composite("Sum", 1, OpSpec::any, sum),
      composite("Mean", 1, OpSpec::any, mean),
      composite("Min", 1, OpSpec::any, minimum),
      composite("Max", 1, OpSpec::any, maximum),
      composite("Clip", 1, 3, clip),
      composite("Dropout", 1, 3, dropout, 2),
      composite("Compress", 2, 2, compress),
      composite("CenterCropPad", 2, 2, center_crop_pad),
      composite("Hardmax", 1, 1, hardmax),
      composite("Gemm", 2, 3, gemm),
      composite("InstanceNormalization", 3, 3, instance_normalization),
      reduce_sum_of("ReduceL1", "Abs", nullptr),
      reduce_sum_of("ReduceL2", "Mul", "Sqrt"),
      reduce_sum_of("ReduceSumSquare", "Mul", nullptr),
      reduce_sum_of("ReduceLogSum", nullptr, "Log"),
  };
}

}  // namespace troupe
