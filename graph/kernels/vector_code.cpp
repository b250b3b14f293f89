#include "graph/kernels/vector_code.hpp"

#include <span>

#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/vector_code.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"
// It needs Highway itself to come first.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

using Code = std::span<const VectorCode::Instruction>;
using Source = VectorCode::Source;

/// Applies `exact` to the lanes of `x` that are not `in_range`, and takes the others from `y`.
template <class Mask>
HWY_INLINE Vec patch(Vec y, Mask in_range, Vec x, float (*exact)(float)) {
  if (hn::AllTrue(Floats{}, in_range)) return y;
  std::array<float, lanes> values;
  store(x, values.data());
  for (float& value : values) value = exact(value);
  return hn::IfThenElse(in_range, y, load(values.data()));
}

/// These are too rare to be worth a copy for each vector of each block.
HWY_NOINLINE Vec transcendental(Primitive primitive, Vec x) {
  const Floats d;
  const auto above = [&](float low) HWY_ATTR { return hn::And(x > splat(low), x < splat(1e38F)); };
  const auto near = hn::Abs(x) < splat(1000);
  switch (primitive) {
    case Primitive::log: return patch(hn::Log(d, x), above(1e-37F), x, logf);
    case Primitive::log1p: return patch(hn::Log1p(d, x), above(-0.5F), x, log1pf);
    case Primitive::sin: return patch(hn::Sin(d, hn::IfThenElseZero(near, x)), near, x, sinf);
    default: return patch(hn::Cos(d, hn::IfThenElseZero(near, x)), near, x, cosf);
  }
}

/// Runs the code on `Width` vectors from element `at`. With a width of 1, only `n` lanes exist.
template <size_t Width>
HWY_INLINE void run_block(Code code, const VectorCode::Input* inputs, float* out, int64_t at,
                          int64_t n) {
  std::array<std::array<Vec, Width>, Formula::max_terms> saved;
  std::array<Vec, Width> acc;
  std::array<Vec, Width> operand;
  const auto each = [](const auto& step) HWY_ATTR {
    [&]<size_t... I>(std::index_sequence<I...>)
        HWY_ATTR { (step(I), ...); }(std::make_index_sequence<Width>{});
  };
  const auto map = [&](const auto& function) HWY_ATTR {
    each([&](size_t i) HWY_ATTR { acc[i] = function(acc[i], operand[i]); });
  };
  const auto fill = [&](float x)
                        HWY_ATTR { each([&](size_t i) HWY_ATTR { operand[i] = splat(x); }); };
  const auto offset = [&](size_t i) { return at + static_cast<int64_t>(i) * lanes; };
  // The processor's own prefetcher loses its way between instructions, and stops at each page.
  const auto fetch_ahead = [&](const float* stream, size_t i) HWY_ATTR {
    if (Width != 1 && i * lanes % 16 == 0) prefetch<1>(stream + offset(i), 1024);
  };
  if constexpr (Width != 1) n = lanes;

  each([&](size_t i) HWY_ATTR { acc[i] = splat(0); });
  for (const auto& step : code) {
    if (step.source == Source::constant) {
      fill(step.constant);
    } else if (step.source == Source::accumulator) {
      each([&](size_t i) HWY_ATTR { operand[i] = acc[i]; });
    } else if (step.source == Source::saved) {
      each([&](size_t i) HWY_ATTR { operand[i] = saved[step.index][i]; });
    } else if (const auto& input = inputs[step.index]; input.repeated) {
      fill(*input.data);
    } else {
      each([&](size_t i) HWY_ATTR {
        operand[i] = load(input.data + offset(i), n);
        fetch_ahead(input.data, i);
      });
    }
    const bool bound = step.source == Source::constant && !std::isnan(step.constant);
#define TROUPE_MAP(result) \
  map([]([[maybe_unused]] Vec a, [[maybe_unused]] Vec b) HWY_ATTR { return result; })
    switch (step.primitive) {
      case Primitive::add: TROUPE_MAP(a + b); break;
      case Primitive::multiply: TROUPE_MAP(a * b); break;
      case Primitive::subtract: step.reversed ? TROUPE_MAP(b - a) : TROUPE_MAP(a - b); break;
      case Primitive::divide: step.reversed ? TROUPE_MAP(b / a) : TROUPE_MAP(a / b); break;
      case Primitive::min: bound ? TROUPE_MAP(at_most(a, b)) : TROUPE_MAP(smaller(a, b)); break;
      case Primitive::max: bound ? TROUPE_MAP(at_least(a, b)) : TROUPE_MAP(larger(a, b)); break;
      case Primitive::negate: TROUPE_MAP(hn::Neg(a)); break;
      case Primitive::abs: TROUPE_MAP(hn::Abs(a)); break;
      case Primitive::sqrt: TROUPE_MAP(hn::Sqrt(a)); break;
      case Primitive::exp: TROUPE_MAP(exponential(a)); break;
      case Primitive::tanh: TROUPE_MAP(hyperbolic_tangent(a)); break;
      case Primitive::erf: TROUPE_MAP(error_function(a)); break;
      case Primitive::sigmoid: TROUPE_MAP(sigmoid(a)); break;
      case Primitive::gelu: TROUPE_MAP(gelu(a)); break;
      case Primitive::log:
      case Primitive::log1p:
      case Primitive::sin:
      case Primitive::cos:
        map([&](Vec a, Vec) HWY_ATTR { return transcendental(step.primitive, a); });
        break;
      case Primitive::floor: TROUPE_MAP(hn::Floor(a)); break;
      case Primitive::ceil: TROUPE_MAP(hn::Ceil(a)); break;
      case Primitive::round: TROUPE_MAP(hn::Round(a)); break;
      default: TROUPE_MAP(b);
    }
#undef TROUPE_MAP
    if (step.save >= 0) {
      each([&](size_t i) HWY_ATTR { saved[static_cast<uint8_t>(step.save)][i] = acc[i]; });
    }
  }
  each([&](size_t i) HWY_ATTR {
    store(acc[i], out + offset(i), n);
    fetch_ahead(out, i);
  });
}

HWY_NOINLINE HWY_FLATTEN void run_code(Code code, const VectorCode::Input* inputs, float* out,
                                       int64_t count) {
  int64_t at = 0;
  if constexpr (registers == 32) {
    for (; at + 8 * lanes <= count; at += 8 * lanes) run_block<8>(code, inputs, out, at, 0);
  }
  for (; at + 4 * lanes <= count; at += 4 * lanes) run_block<4>(code, inputs, out, at, 0);
  for (; at < count; at += lanes) run_block<1>(code, inputs, out, at, count - at);
}

/// A narrow row is too few vectors to hide the latency of a polynomial, so several are put end to
/// end and run together.
void run_rows(Code code, float* data, int64_t rows, int64_t columns, int64_t stride) {
  constexpr int64_t room = 64 * lanes;
  const int64_t width = ceil_div(columns, lanes) * lanes;
  if (rows == 1 || width == 0 || width >= 4 * lanes) {
    for (int64_t row = 0; row < rows; ++row, data += stride) {
      const VectorCode::Input input{data, false};
      run_code(code, &input, data, columns);
    }
    return;
  }
  HWY_ALIGN float block[room];
  const VectorCode::Input input{block, false};
  for (int64_t count = 0; rows > 0; rows -= count, data += count * stride) {
    count = std::min(rows, room / width);
    for (int64_t at = 0; at < columns; at += lanes) {
      for (int64_t r = 0; r < count; ++r)
        store(load(data + r * stride + at, columns - at), block + r * width + at);
    }
    run_code(code, &input, block, count * width);
    for (int64_t at = 0; at < columns; at += lanes) {
      for (int64_t r = 0; r < count; ++r)
        store(load(block + r * width + at), data + r * stride + at, columns - at);
    }
  }
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(run_code);
HWY_EXPORT(run_rows);

VectorCode::VectorCode(const Formula& formula) {
  const auto& terms = formula.terms;
  std::vector<size_t> instruction_of(terms.size());
  size_t held = terms.size();  // The term that is in the accumulator.
  const auto emit = [&](Primitive primitive, size_t operand, bool reversed) {
    Instruction step{.primitive = primitive, .reversed = reversed};
    if (operand == held) {
      step.source = Source::accumulator;
    } else if (terms[operand].primitive == Primitive::input) {
      step.source = Source::input;
      step.index = terms[operand].operands[0];
    } else if (terms[operand].primitive == Primitive::constant) {
      step.source = Source::constant;
      step.constant = static_cast<float>(terms[operand].constant);
    } else {
      step.source = Source::saved;
      step.index = static_cast<uint8_t>(operand);
      code_[instruction_of[operand]].save = static_cast<int8_t>(operand);
    }
    code_.push_back(step);
  };
  for (size_t i = 0; i < terms.size(); ++i) {
    if (terms[i].primitive <= Primitive::constant) continue;
    const size_t left = terms[i].operands[0];
    const size_t right = terms[i].operands[1];
    if (held != left && held != right) {
      emit(Primitive::input, left, false);
      held = left;
    }
    emit(terms[i].primitive, held == left ? right : left, held != left);
    instruction_of[i] = code_.size() - 1;
    held = i;
  }
  if (held != terms.size() - 1) emit(Primitive::input, terms.size() - 1, false);
}

void VectorCode::run(const Input* inputs, float* out, int64_t count) const {
  HWY_DYNAMIC_DISPATCH(run_code)(code_, inputs, out, count);
}

void VectorCode::apply(float* data, int64_t rows, int64_t columns, int64_t stride) const {
  HWY_DYNAMIC_DISPATCH(run_rows)(code_, data, rows, columns, stride);
}

}  // namespace troupe
#endif
