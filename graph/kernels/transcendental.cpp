#include "graph/kernels/transcendental.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/transcendental.cpp"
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

/// Applies `exact` to the lanes of `x` that are not `in_range`, and takes the others from `y`.
template <class Mask>
HWY_INLINE Vec patch(Vec y, Mask in_range, Vec x, float (*exact)(float)) {
  if (hn::AllTrue(Floats{}, in_range)) return y;
  std::array<float, lanes> values;
  store(x, values.data());
  for (float& value : values) value = exact(value);
  return hn::IfThenElse(in_range, y, load(values.data()));
}

/// A loop of independent vectors hides the latency of a polynomial.
TROUPE_FLATTEN void apply_function(Primitive primitive, const float* from, float* to,
                                   int64_t count) {
  const Floats d;
  const auto map = [&](const auto& function) HWY_ATTR {
    const auto at = [&](int64_t i) HWY_ATTR { return function(load(from + i * lanes)); };
    for (; count >= 4 * lanes; count -= 4 * lanes, from += 4 * lanes, to += 4 * lanes) {
      const std::array results{at(0), at(1), at(2), at(3)};
#pragma GCC unroll 4
      for (size_t j = 0; j < 4; ++j) store(results[j], to + j * lanes);
    }
    for (; count > 0; count -= lanes, from += lanes, to += lanes) {
      store(function(load(from, count)), to, count);
    }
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

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(apply_function);

void transcendental(Primitive primitive, const float* from, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(apply_function)(primitive, from, to, count);
}

}  // namespace troupe
#endif
