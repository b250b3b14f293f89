// Activations, and products and convolutions that have one built in.
#include <numbers>
#include <numeric>

#include "graph/kernels/copy.hpp"
#include "graph/ops/elementwise.hpp"
#include "graph/ops/microsoft/microsoft.hpp"
#include "graph/ops/ml/ml.hpp"

namespace troupe::microsoft {
namespace {

constexpr auto floating = Elementwise::Typing::floating;

ValueId add_biased(Expansion& e) { return add_term(e, e.source().input(0), e.source().input(1)); }

ValueIds gelu(Expansion& e) {
  const auto op = Elementwise::of(floating, [](Expr x) { return x.apply(Primitive::gelu); });
  return {e.add("Gelu", {add_biased(e)}, {}, op)};
}

/// GELU's approximation by tanh, with (1 + tanh(u)) / 2 as sigmoid(2 u).
ValueIds fast_gelu(Expansion& e) {
  const auto op = Elementwise::of(floating, [](Expr x) {
    constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return ((x * x * (0.044715 * slope) + slope) * x).apply(Primitive::sigmoid) * x;
  });
  return {e.add("FastGelu", {add_biased(e)}, {}, op)};
}

std::shared_ptr<const Op> quick_gelu(AttributeReader& attributes) {
  const double alpha = attributes.real("alpha", 1.702F);
  return Elementwise::of(floating,
                         [=](Expr x) { return (x * alpha).apply(Primitive::sigmoid) * x; });
}

Definition fused_matmul(AttributeReader& attributes) {
  const std::array turned{attributes.flag("transA"), attributes.flag("transB")};
  const std::array batch_turned{attributes.flag("transBatchA"), attributes.flag("transBatchB")};
  return [=, alpha = attributes.real("alpha", 1)](Expansion& e) -> ValueIds {
    ValueIds operands = e.source().inputs;
    for (size_t i = 0; i < 2; ++i) {
      if (batch_turned[i]) operands[i] = add_moved_axis(e, operands[i], 0, -2);
      if (turned[i]) operands[i] = add_moved_axis(e, operands[i], -1, -2);
    }
    return {add_scaled(e, e.add("MatMul", operands), alpha)};
  };
}

std::string read_activation(AttributeReader& attributes) {
  const std::initializer_list<std::string_view> names{
      "Identity", "Clip",    "Elu",      "HardSigmoid", "LeakyRelu", "Relu",
      "Selu",     "Sigmoid", "Softplus", "Softsign",    "Tanh",      "ThresholdedRelu"};
  return std::string(names.begin()[attributes.choice<size_t>("activation", names)]);
}

Definition fused_gemm(AttributeReader& attributes) {
  read_as("Gemm", attributes);
  const auto activation = read_activation(attributes);
  Attributes parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const auto value = attributes.find<float>("activation_" + name)) parameters[name] = *value;
  }
  return [=](Expansion& e) -> ValueIds {
    const auto own = attributes_without(
        e, {"activation", "activation_alpha", "activation_beta", "activation_gamma"});
    return {e.add(activation, {e.add("Gemm", e.source().inputs, own)}, parameters)};
  };
}

Definition fused_conv(AttributeReader& attributes) {
  read_as("Conv", attributes);
  const auto activation = read_activation(attributes);
  const auto numbers = ml::floats(attributes, "activation_params");
  if (numbers.size() > 2) fail("it has {} activation_params", numbers.size());
  return [=](Expansion& e) -> ValueIds {
    const Node& node = e.source();
    const ValueId sums = e.add("Conv", {node.input(0), node.input(1), node.input(2)},
                               attributes_without(e, {"activation", "activation_params"}));
    ValueIds inputs{add_term(e, sums, node.input(3))};
    Attributes parameters;
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (activation == "Clip") {
        inputs.push_back(e.like(numbers[i], node.input(0)));
      } else {
        parameters[i == 0 ? "alpha" : "beta"] = numbers[i];
      }
    }
    return {e.add(activation, inputs, parameters)};
  };
}

Definition distances(AttributeReader& attributes) {
  const bool squared = attributes.choice<int>("metric", {"sqeuclidean", "euclidean"}) == 0;
  return [=](Expansion& e) -> ValueIds {
    const ValueId points = add_transpose(e, e.source().input(1), {1, 0});
    const ValueId squares = ml::add_squared_distances(e, e.source().input(0), points);
    return {squared ? squares : e.add("Sqrt", {squares})};
  };
}

}  // namespace

Ints MoveAxis::order(size_t rank) const {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (rank < 2) return axes;
  const auto from = static_cast<int64_t>(normalize_axis(from_, rank));
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + static_cast<int64_t>(normalize_axis(to_, rank)), from);
  return axes;
}

void MoveAxis::infer(Inference& in) const {
  in.require_numeric(0);
  Dims dims;
  for (const int64_t axis : order(in.rank(0)))
    dims.push_back(in.dims(0)[static_cast<size_t>(axis)]);
  in.output().dims = std::move(dims);
  in.keep_rows();
}

void MoveAxis::run(const Invocation& call) const {
  permute(call.in(0), order(call.in(0).rank()), call.out(), call.workers);
}

ValueId add_moved_axis(Expansion& e, ValueId x, int64_t from, int64_t to) {
  return e.add("MoveAxis", {x}, {{"from", from}, {"to", to}},
               std::make_shared<const MoveAxis>(from, to));
}

Attributes attributes_without(const Expansion& e, std::initializer_list<const char*> names) {
  Attributes attributes = e.source().attributes;
  for (const char* name : names) attributes.erase(name);
  return attributes;
}

void read_as(std::string_view type, AttributeReader& attributes) {
  find_op(type)->make(attributes);
}

std::vector<OpSpec> fused_ops() {
  return {
      composite("com.microsoft.BiasGelu", 2, 2, gelu),
      composite("com.microsoft.CDist", 2, 2, distances),
      composite("com.microsoft.FastGelu", 1, 2, fast_gelu),
      composite("com.microsoft.FusedConv", 2, 4, fused_conv),
      composite("com.microsoft.FusedGemm", 2, 3, fused_gemm),
      composite("com.microsoft.FusedMatMul", 2, 2, fused_matmul),
      composite("com.microsoft.Gelu", 1, 1, gelu),
      {"com.microsoft.QuickGelu", 1, 1, quick_gelu},
      composite("com.microsoft.TransposeMatMul", 2, 2, fused_matmul),
  };
}

}  // namespace troupe::microsoft
