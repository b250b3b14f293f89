#include "graph/ops/elementwise.hpp"

#include <cmath>

#include "graph/kernels/elementwise.hpp"
#include "graph/ops/registry.hpp"
#include "graph/ops/strings.hpp"

namespace troupe {

Elementwise::Elementwise(Formula formula, Typing typing, DType cast_to)
    : Operator({.in_place = InputSet::all()}),
      formula_(std::move(formula)),
      typing_(typing),
      cast_to_(cast_to) {
  if (formula_.has_vector_form()) code_.emplace(formula_);
}

DType Elementwise::result_dtype(const Inference& in) const {
  const size_t first = typing_ == Typing::select ? 1 : 0;
  for (size_t i = 0; i < in.inputs(); ++i) {
    if (typing_ == Typing::comparison) {
      in.require_comparable(i);
    } else if (typing_ == Typing::select || typing_ == Typing::cast) {
      in.require_movable(i);
    } else {
      in.require_numeric(i);
    }
    if (i > first && typing_ != Typing::first) in.require_same_dtype(first, i);
  }
  if ((typing_ == Typing::logical || typing_ == Typing::select) && in.dtype(0) != DType::boolean) {
    fail("input 1 is {}, but must be bool", describe(in.input(0)));
  }
  if (typing_ == Typing::floating && !is_floating(in.dtype(0))) in.require_float32(0);
  if (typing_ == Typing::integer && !is_integer(in.dtype(0))) {
    fail("input 1 is {}, but must hold integers", describe(in.input(0)));
  }
  if (typing_ == Typing::cast) return cast_to_;
  return typing_ == Typing::comparison ? DType::boolean : in.dtype(first);
}

void Elementwise::infer(Inference& in) const {
  Type& out = in.output();
  out.dtype = cast_to_;
  out.dtype = result_dtype(in);
  Dims dims;
  for (size_t i = 0; i < in.inputs(); ++i) {
    dims = broadcast(dims, in.dims(i));
    if (in.input(i).layout != Layout::plain) out.layout = in.input(i).layout;
  }
  out.dims = std::move(dims);
  in.keep_rows();
}

void Elementwise::run(const Invocation& call) const {
  std::array<const Tensor*, Formula::max_inputs> inputs{};
  for (size_t i = 0; i < call.inputs.size(); ++i) inputs[i] = &call.in(i);
  elementwise(formula_, code_ ? &*code_ : nullptr, {inputs.data(), call.inputs.size()}, call.out(),
              call.workers);
}

namespace {

using enum Elementwise::Typing;
using P = Primitive;

OpSpec fixed(std::string_view name, size_t inputs, std::shared_ptr<const Op> op) {
  return {name, inputs, inputs, [op = std::move(op)](AttributeReader&) { return op; }};
}

OpSpec unary(std::string_view name, Elementwise::Typing typing, Expr (*define)(Expr)) {
  return fixed(name, 1, Elementwise::of(typing, define));
}

OpSpec unary(std::string_view name, Elementwise::Typing typing, Primitive primitive) {
  return fixed(name, 1, Elementwise::of(typing, [=](Expr x) { return x.apply(primitive); }));
}

OpSpec binary(std::string_view name, Elementwise::Typing typing, Expr (*define)(Expr, Expr)) {
  return fixed(name, 2, Elementwise::of(typing, define));
}

OpSpec binary(std::string_view name, Elementwise::Typing typing, Primitive primitive) {
  return fixed(name, 2,
               Elementwise::of(typing, [=](Expr a, Expr b) { return a.apply(primitive, b); }));
}

/// An activation with attributes.
OpSpec tunable(std::string_view name, Expr (*define)(Expr, AttributeReader&)) {
  return {name, 1, 1, [=](AttributeReader& attributes) {
            return Elementwise::of(floating, [&](Expr x) { return define(x, attributes); });
          }};
}

Expr hard_sigmoid(Expr x, double alpha, double beta) {
  return (x * alpha + beta).at_least(0).at_most(1);
}

Expr elu(Expr x, double alpha) { return (x.at_most(0).apply(P::exp) + -1) * alpha + x.at_least(0); }

Expr softplus(Expr x) {
  return x.apply(P::abs).apply(P::negate).apply(P::exp).apply(P::log1p) + x.at_least(0);
}

Expr logical_not(Expr x) { return x.apply(P::equal, x.number(0)); }

Expr sign(Expr x) {
  const Expr zero = x.number(0);
  const Expr result = zero.apply(P::less, x) - x.apply(P::less, zero);
  return x.apply(P::equal, x).apply(P::select, result, x);
}

Expr celu(Expr x, AttributeReader& attributes) {
  const double alpha = attributes.real("alpha", 1);
  return (((x / x.number(alpha)).apply(P::exp) + -1) * alpha).at_most(0) + x.at_least(0);
}

Expr thresholded_relu(Expr x, AttributeReader& attributes) {
  // The step is made by rounding, as comparisons have no vector form.
  const double alpha = attributes.real("alpha", 1);
  const Expr kept = x.at_least(alpha);
  return (kept + -alpha).at_most(1).apply(P::ceil) * kept;
}

std::shared_ptr<const Op> make_shrink(AttributeReader& attributes) {
  const double bias = attributes.real("bias", 0);
  const double bound = attributes.real("lambd", 0.5F);
  return Elementwise::of(numeric, [&](Expr x) {
    const Expr shift = sign(x) * x.number(bias);
    return x.number(bound).apply(P::less, x.apply(P::abs)).apply(P::select, x - shift, x.number(0));
  });
}

std::shared_ptr<const Op> make_is_inf(AttributeReader& attributes) {
  // Nothing equals NaN.
  const double low = attributes.flag("detect_negative", true) ? -HUGE_VAL : NAN;
  const double high = attributes.flag("detect_positive", true) ? INFINITY : NAN;
  return Elementwise::of(comparison, [&](Expr x) {
    return x.apply(P::equal, x.number(low)) + x.apply(P::equal, x.number(high));
  });
}

std::shared_ptr<const Op> make_shift(AttributeReader& attributes) {
  attributes.require<std::string>("direction");
  const bool left = attributes.choice<int>("direction", {"LEFT", "RIGHT"}) == 0;
  return Elementwise::of(
      integer, [&](Expr a, Expr b) { return a.apply(left ? P::shift_left : P::shift_right, b); });
}

/// It becomes a Cast as soon as the second input's element type is known.
struct CastLike final : Operator {
  explicit CastLike(AttributeReader& attributes) : Operator({.dynamic = true}) {
    attributes.flag("saturate");  // It concerns only float8.
  }

  void infer(Inference& in) const override {
    in.output().dtype = in.input(1).dtype;
    in.output().dims = in.dims(0);
  }

  void run(const Invocation& call) const override {
    call.outputs[0] = cast_with_text(call.in(0), call.in(1).dtype(), call.memory);
  }
};

std::shared_ptr<const Op> make_cast(AttributeReader& attributes) {
  attributes.flag("saturate");  // It concerns only float8.
  const DType to = dtype_from_onnx(attributes.require<int64_t>("to"));
  if (to == DType::string) return make_text_cast(to);
  return std::make_shared<const Elementwise>(formula_of([](Expr x) { return x; }), cast, to);
}

std::shared_ptr<const Op> make_mod(AttributeReader& attributes) {
  const Primitive primitive = attributes.flag("fmod") ? P::remainder : P::modulo;
  return Elementwise::of(numeric, [=](Expr a, Expr b) { return a.apply(primitive, b); });
}

}  // namespace

std::vector<OpSpec> elementwise_ops() {
  return {
      binary("Add", numeric, P::add),
      binary("Sub", numeric, P::subtract),
      binary("Mul", numeric, P::multiply),
      binary("Div", numeric, P::divide),
      binary("Pow", first, P::power),
      {"Mod", 2, 2, make_mod},
      unary("Neg", numeric, P::negate),
      unary("Abs", numeric, P::abs),
      unary("Sign", numeric, sign),
      unary("Sqrt", floating, P::sqrt),
      unary("Exp", floating, P::exp),
      unary("Log", floating, P::log),
      unary("Sin", floating, P::sin),
      unary("Cos", floating, P::cos),
      unary("Tan", floating, P::tan),
      unary("Asin", floating, P::asin),
      unary("Acos", floating, P::acos),
      unary("Atan", floating, P::atan),
      unary("Sinh", floating, P::sinh),
      unary("Cosh", floating, P::cosh),
      unary("Asinh", floating, P::asinh),
      unary("Acosh", floating, P::acosh),
      unary("Atanh", floating, P::atanh),
      unary("Tanh", floating, P::tanh),
      unary("Erf", floating, P::erf),
      unary("Floor", floating, P::floor),
      unary("Ceil", floating, P::ceil),
      unary("Round", floating, P::round),
      unary("Reciprocal", floating, [](Expr x) { return x.number(1) / x; }),

      unary("Relu", numeric, [](Expr x) { return x.at_least(0); }),
      unary("Sigmoid", floating, P::sigmoid),
      unary("HardSwish", floating, [](Expr x) { return hard_sigmoid(x, 1.0 / 6, 0.5) * x; }),
      unary("Softplus", floating, softplus),
      unary("Mish", floating, [](Expr x) { return softplus(x).apply(P::tanh) * x; }),
      tunable("Celu", celu),
      tunable("ThresholdedRelu", thresholded_relu),
      {"Shrink", 1, 1, make_shrink},
      unary("Softsign", floating, [](Expr x) { return x / (x.apply(P::abs) + 1); }),
      binary("PRelu", numeric,
             [](Expr x, Expr slope) { return x.at_most(0) * slope + x.at_least(0); }),
      tunable("LeakyRelu",
              [](Expr x, AttributeReader& a) {
                return x.at_most(0) * a.real("alpha", 0.01F) + x.at_least(0);
              }),
      tunable("HardSigmoid",
              [](Expr x, AttributeReader& a) {
                return hard_sigmoid(x, a.real("alpha", 0.2F), a.real("beta", 0.5F));
              }),
      tunable("Elu", [](Expr x, AttributeReader& a) { return elu(x, a.real("alpha", 1)); }),
      tunable("Selu",
              [](Expr x, AttributeReader& a) {
                return elu(x, a.real("alpha", 1.67326319F)) * a.real("gamma", 1.05070102F);
              }),

      binary("Equal", comparison, P::equal),
      binary("Less", comparison, P::less),
      binary("LessOrEqual", comparison, P::less_or_equal),
      binary("Greater", comparison, [](Expr a, Expr b) { return b.apply(P::less, a); }),
      binary("GreaterOrEqual", comparison,
             [](Expr a, Expr b) { return b.apply(P::less_or_equal, a); }),
      unary("IsNaN", comparison, [](Expr x) { return logical_not(x.apply(P::equal, x)); }),
      {"IsInf", 1, 1, make_is_inf},
      unary("Not", logical, logical_not),
      binary("And", logical, P::min),
      binary("Or", logical, P::max),
      binary("Xor", logical, P::subtract),
      fixed(
          "Where", 3,
          Elementwise::of(select, [](Expr c, Expr a, Expr b) { return c.apply(P::select, a, b); })),

      binary("BitwiseAnd", integer, P::bit_and),
      binary("BitwiseOr", integer, P::bit_or),
      binary("BitwiseXor", integer, P::bit_xor),
      unary("BitwiseNot", integer, [](Expr x) { return x.number(-1) - x; }),
      {"BitShift", 2, 2, make_shift},

      {"Cast", 1, 1, make_cast},
      spec<CastLike>("CastLike", 2, 2),
  };
}

}  // namespace troupe
