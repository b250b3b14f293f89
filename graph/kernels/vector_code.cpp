#include "graph/kernels/vector_code.hpp"

#include <span>

#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/vector_code.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"
// It needs Highway itself to come first.
#include <hwy/contrib/math/math-inl.h>

// GCC would take half an hour to instrument these functions with everything inlined.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TROUPE_FLATTEN
#else
#define TROUPE_FLATTEN HWY_FLATTEN
#endif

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

constexpr bool is_transcendental(Primitive primitive) {
  return primitive >= Primitive::exp && primitive <= Primitive::cos;
}

/// Applies a function that needs many registers to `count` vectors in memory. A loop of independent
/// vectors hides the latency of its polynomial.
HWY_NOINLINE TROUPE_FLATTEN void transcendental(Primitive primitive, const float* from, float* to,
                                                int64_t count) {
  const Floats d;
  const auto map = [&](const auto& function) HWY_ATTR {
    const auto at = [&](int64_t i) HWY_ATTR { return function(load(from + i * lanes)); };
    for (; count >= 4; count -= 4, from += 4 * lanes, to += 4 * lanes) {
      const std::array results{at(0), at(1), at(2), at(3)};
#pragma GCC unroll 4
      for (size_t j = 0; j < 4; ++j) store(results[j], to + j * lanes);
    }
    for (; count > 0; --count, from += lanes, to += lanes) store(at(0), to);
  };
  const auto above = [](Vec x, float low)
                         HWY_ATTR { return hn::And(x > splat(low), x < splat(1e38F)); };
  const auto near = [](Vec x) HWY_ATTR { return hn::Abs(x) < splat(1000); };
#define TROUPE_MAP(result) map([&](Vec x) HWY_ATTR { return result; })
  switch (primitive) {
    case Primitive::exp: return TROUPE_MAP(exponential(x));
    case Primitive::tanh: return TROUPE_MAP(hyperbolic_tangent(x));
    case Primitive::erf: return TROUPE_MAP(error_function(x));
    case Primitive::sigmoid: return TROUPE_MAP(sigmoid(x));
    case Primitive::gelu: return TROUPE_MAP(gelu(x));
    case Primitive::log: return TROUPE_MAP(patch(hn::Log(d, x), above(x, 1e-37F), x, logf));
    case Primitive::log1p: return TROUPE_MAP(patch(hn::Log1p(d, x), above(x, -0.5F), x, log1pf));
    case Primitive::sin:
      return TROUPE_MAP(patch(hn::Sin(d, hn::IfThenElseZero(near(x), x)), near(x), x, sinf));
    default: return TROUPE_MAP(patch(hn::Cos(d, hn::IfThenElseZero(near(x), x)), near(x), x, cosf));
  }
#undef TROUPE_MAP
}

/// Runs the code on `Width` vectors from element `at`. With a width of 1, only `n` lanes exist.
/// The accumulator takes most of the registers, and operands are read from memory as they are used.
template <size_t Width>
void run_block(Code code, const VectorCode::Input* inputs, float* out, int64_t at, int64_t n) {
  std::array<std::array<Vec, Width>, Formula::max_terms> saved;
  std::array<Vec, Width> spilled;
  std::array<Vec, Width> acc;
  const auto each = [](const auto& step) HWY_ATTR {
    [&]<size_t... I>(std::index_sequence<I...>)
        HWY_ATTR { (step(I), ...); }(std::make_index_sequence<Width>{});
  };
  const auto offset = [&](size_t i) { return at + static_cast<int64_t>(i) * lanes; };
  // The processor's own prefetcher loses its way between instructions, and stops at each page.
  const auto fetch_ahead = [&](const float* stream) HWY_ATTR {
    each([&](size_t i) HWY_ATTR {
      if (Width != 1 && i * lanes % 16 == 0) prefetch<1>(stream + offset(i), 1024);
    });
  };
  if constexpr (Width != 1) n = lanes;

  const auto execute = [&](const VectorCode::Instruction& step, const auto& operand) HWY_ATTR {
    const bool bound = step.source == Source::constant && !std::isnan(step.constant);
#define TROUPE_MAP(result)                     \
  each([&](size_t i) HWY_ATTR {                \
    [[maybe_unused]] const Vec a = acc[i];     \
    [[maybe_unused]] const Vec b = operand(i); \
    acc[i] = result;                           \
  })
    switch (step.primitive) {
      case Primitive::input: return TROUPE_MAP(b);
      case Primitive::add: return TROUPE_MAP(a + b);
      case Primitive::multiply: return TROUPE_MAP(a * b);
      case Primitive::subtract: return step.reversed ? TROUPE_MAP(b - a) : TROUPE_MAP(a - b);
      case Primitive::divide: return step.reversed ? TROUPE_MAP(b / a) : TROUPE_MAP(a / b);
      case Primitive::min: return bound ? TROUPE_MAP(at_most(a, b)) : TROUPE_MAP(smaller(a, b));
      default: return bound ? TROUPE_MAP(at_least(a, b)) : TROUPE_MAP(larger(a, b));
    }
#undef TROUPE_MAP
  };
  const auto map = [&](const auto& function)
                       HWY_ATTR { each([&](size_t i) HWY_ATTR { acc[i] = function(acc[i]); }); };
  const auto spill = [&]() HWY_ATTR { each([&](size_t i) HWY_ATTR { spilled[i] = acc[i]; }); };

  each([&](size_t i) HWY_ATTR { acc[i] = splat(0); });
  for (const auto& step : code) {
    if (step.primitive <= Primitive::max) {
      const float* from = &step.constant;
      bool repeated = step.source == Source::constant;
      if (step.source == Source::input) {
        repeated = inputs[step.index].repeated;
        from = inputs[step.index].data + (repeated ? 0 : at);
        if (!repeated) fetch_ahead(inputs[step.index].data);
      } else if (step.source == Source::saved) {
        from = reinterpret_cast<const float*>(saved[step.index].data());
      } else if (step.source == Source::accumulator) {
        spill();
        from = reinterpret_cast<const float*>(spilled.data());
      }
      if (repeated) {
        execute(step, [all = splat(*from)](size_t) HWY_ATTR { return all; });
      } else {
        execute(step, [&](size_t i) HWY_ATTR { return load(from + i * lanes, n); });
      }
    } else {
      switch (step.primitive) {
        case Primitive::negate: map([](Vec a) HWY_ATTR { return hn::Neg(a); }); break;
        case Primitive::abs: map([](Vec a) HWY_ATTR { return hn::Abs(a); }); break;
        case Primitive::sqrt: map([](Vec a) HWY_ATTR { return hn::Sqrt(a); }); break;
        case Primitive::floor: map([](Vec a) HWY_ATTR { return hn::Floor(a); }); break;
        case Primitive::ceil: map([](Vec a) HWY_ATTR { return hn::Ceil(a); }); break;
        case Primitive::round: map([](Vec a) HWY_ATTR { return hn::Round(a); }); break;
        default:
          spill();
          auto* const values = reinterpret_cast<float*>(spilled.data());
          transcendental(step.primitive, values, values, Width);
          each([&](size_t i) HWY_ATTR { acc[i] = spilled[i]; });
      }
    }
    if (step.save >= 0) {
      each([&](size_t i) HWY_ATTR { saved[static_cast<uint8_t>(step.save)][i] = acc[i]; });
    }
  }
  each([&](size_t i) HWY_ATTR { store(acc[i], out + offset(i), n); });
  fetch_ahead(out);
}

HWY_NOINLINE TROUPE_FLATTEN void run_code(Code code, const VectorCode::Input* inputs, float* out,
                                          int64_t count) {
  constexpr int64_t widest = registers == 32 ? 16 : 12;
  int64_t at = 0;
  // A lone function has nothing to keep in the accumulator.
  if (code.size() == 2 && code[0].source == Source::input && !inputs[code[0].index].repeated &&
      is_transcendental(code[1].primitive)) {
    transcendental(code[1].primitive, inputs[code[0].index].data, out, count / lanes);
    at = count / lanes * lanes;
  }
  for (; at + widest * lanes <= count; at += widest * lanes) {
    run_block<widest>(code, inputs, out, at, 0);
  }
  for (; at + 4 * lanes <= count; at += 4 * lanes) run_block<4>(code, inputs, out, at, 0);
  for (; at + 2 * lanes <= count; at += 2 * lanes) run_block<2>(code, inputs, out, at, 0);
  for (; at < count; at += lanes) run_block<1>(code, inputs, out, at, count - at);
}

/// A narrow row is too few vectors to hide the latency of a polynomial, so several are put end to
/// end and run together.
void run_rows(Code code, float* data, int64_t rows, int64_t columns, int64_t stride) {
  constexpr int64_t room = 48 * lanes;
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
