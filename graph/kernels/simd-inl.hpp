// Vector helpers for the Highway kernels. Like Highway's own headers, this is included once for
// each instruction set.
#if defined(TROUPE_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_SIMD_INL
#undef TROUPE_SIMD_INL
#else
#define TROUPE_SIMD_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "graph/kernels/finish.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;

inline constexpr int64_t lanes = hn::MaxLanes(Floats{});
inline constexpr int registers = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 32 : 16;

HWY_INLINE Vec splat(float x) { return hn::Set(Floats{}, x); }
HWY_INLINE Vec load(const float* p) { return hn::LoadU(Floats{}, p); }
HWY_INLINE void store(Vec v, float* p) { hn::StoreU(v, Floats{}, p); }
HWY_INLINE auto first_n(int64_t n) { return hn::FirstN(Floats{}, static_cast<size_t>(n)); }
HWY_INLINE float sum_of(Vec v) { return hn::GetLane(hn::SumOfLanes(Floats{}, v)); }

/// Starts to bring an address into the cache of this `Level`. It may lie outside any object.
template <int Level>
HWY_INLINE void prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 4 - Level);
}

template <int Level>
HWY_INLINE void prefetch(const void* base, int64_t bytes = 0) {
  prefetch<Level>(reinterpret_cast<uintptr_t>(base) + static_cast<uintptr_t>(bytes));
}

/// Copies fewer floats than a vector holds. A call to `memcpy` would spill every register.
HWY_INLINE void copy_part(const float* from, float* to, int64_t n) {
#pragma GCC unroll 4
  for (int64_t size = lanes / 2; size > 0; size /= 2) {
    const int64_t at = n & (lanes - 2 * size);
    if ((n & size) != 0) std::memcpy(to + at, from + at, static_cast<size_t>(size) * sizeof(float));
  }
}

/// Loads the first `n` lanes, or all if there are fewer, and zeroes the rest.
HWY_INLINE Vec load(const float* p, int64_t n) {
  if (n >= lanes) return load(p);
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, lanes> part{};
  copy_part(p, part.data(), n);
  return load(part.data());
#else
  return hn::MaskedLoad(first_n(n), Floats{}, p);
#endif
}

HWY_INLINE void store(Vec v, float* p, int64_t n) {
  if (n >= lanes) return store(v, p);
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, lanes> part;
  store(v, part.data());
  copy_part(part.data(), p, n);
#else
  hn::BlendedStore(v, first_n(n), Floats{}, p);
#endif
}

// These two keep a NaN in `x`. So do x86's instructions, given it as their second operand.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::Max(low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::Min(high, x); }
#else
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::IfThenElse(x < low, low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::IfThenElse(x > high, high, x); }
#endif

// And these keep a NaN in either.
HWY_INLINE Vec larger(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Vec smaller(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

/// Coefficients run from the highest power down. Those below are minimax fits.
template <class... Rest>
HWY_INLINE Vec polynomial(Vec x, float highest, Rest... rest) {
  Vec sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// Adding this to a small float rounds it, and leaves the biased exponent of two to that power in
/// the low bits of the sum.
inline constexpr float rounder = 0x1.8p23F + 127;

HWY_INLINE Vec power_of_two(Vec rounded) {
  const hn::RebindToUnsigned<Floats> bits;
  return hn::BitCast(Floats{}, hn::ShiftLeft<23>(hn::BitCast(bits, rounded)));
}

/// e^x as scale * (1 + r * slope), where the scale is a power of two and r is small.
struct SplitExp {
  Vec scale;
  Vec r;
  Vec slope;
};

/// The scale is given times two to the power `shift`.
HWY_INLINE SplitExp split_exp(Vec x, float shift = 0) {
  const Vec rounded = hn::MulAdd(x, splat(1.44269504F), splat(rounder + shift));
  const Vec n = rounded - splat(rounder + shift);
  const Vec r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return {power_of_two(rounded), r,
          polynomial(r, 0.00138146765F, 0.00836871232F, 0.0416683867F, 0.166665207F, 0.499999935F,
                     1.0F)};
}

/// e^x for x up to 88, within 2 ulp. Results too small to be normal are 0.
HWY_INLINE Vec bounded_exp(Vec x) {
  const auto [scale, r, slope] = split_exp(at_least(x, splat(-88)));
  return scale * hn::MulAdd(slope, r, splat(1));
}

HWY_INLINE Vec exponential(Vec x) {
  // Half the scale is finite wherever the result is.
  const auto [half, r, slope] = split_exp(at_most(at_least(x, splat(-87.5F)), splat(89)), -1);
  return half * hn::MulAdd(slope, r + r, splat(2));
}

HWY_INLINE Vec sigmoid(Vec x) {
  // At the upper bound the scale is infinite, and the result is 0.
  const auto [scale, r, slope] = split_exp(at_most(at_least(hn::Neg(x), splat(-87)), splat(89)));
  return splat(1) / hn::MulAdd(scale, hn::MulAdd(slope, r, splat(1)), splat(1));
}

/// A ratio of polynomials, within 4e-7 of the result.
HWY_INLINE Vec hyperbolic_tangent(Vec x) {
  x = at_most(at_least(x, splat(-9)), splat(9));
  const Vec u = x * x;
  const Vec ratio =
      x * polynomial(u, 1.3962083e-08F, 2.10437629e-05F, 0.00352193881F, 0.134032145F, 1.0F) /
      polynomial(u, 8.02389536e-07F, 0.000332875701F, 0.025977226F, 0.467365384F, 1.0F);
  return at_most(at_least(ratio, splat(-1)), splat(1));
}

/// Past this many standard deviations, the normal distribution's tail counts as 0.
inline constexpr float tail_end = 12;

/// 2^x for x up to 127, within 2e-7 of the result. Results too small to be normal are 0.
HWY_INLINE Vec two_to_the(Vec x) {
  x = at_least(x, splat(-127));
  const Vec rounded = x + splat(rounder);
  const Vec fraction = x - (rounded - splat(rounder));
  return power_of_two(rounded) * polynomial(fraction, 0.00132647712F, 0.00967151381F, 0.0555073365F,
                                            0.240222421F, 0.693146978F, 1.0F);
}

/// The normal distribution's mass above `z`, for z in [0, tail_end], within 1e-7.
HWY_INLINE Vec normal_tail(Vec z) {
  return two_to_the(polynomial(z, -9.82307749e-07F, 1.67774039e-05F, -7.8183205e-05F,
                               -0.000395617772F, 0.00739303054F, -0.0527144597F, -0.459140477F,
                               -1.15111286F, -0.999999856F));
}

HWY_INLINE Vec error_function(Vec x) {
  const Vec tail = normal_tail(at_most(hn::Abs(x) * splat(1.41421356F), splat(tail_end)));
  const Vec far = hn::CopySignToAbs(hn::NegMulAdd(tail, splat(2), splat(1)), x);
  const Vec near = x * polynomial(x * x, -0.000676109678F, 0.00511598181F, -0.0268354346F,
                                  0.11283393F, -0.376126199F, 1.12837917F);
  return hn::IfThenElse(hn::Abs(x) < splat(0.75F), near, far);
}

HWY_INLINE Vec gelu(Vec x) {
  const Vec z = at_most(hn::Abs(x), splat(tail_end));
  return hn::NegMulAdd(z, normal_tail(z), at_least(x, splat(0)));
}

/// Adds the bias and the residual to `n` sums for the output at `offset`, in `column` onward.
HWY_INLINE Vec add_terms(const Finish& finish, Vec sums, int64_t offset, int64_t column,
                         int64_t n = lanes) {
  if (finish.bias != nullptr) sums = sums + load(finish.bias + column, n);
  if (finish.residual != nullptr) sums = sums + load(finish.residual + offset, n);
  return sums;
}

HWY_INLINE Vec clamp(const Finish& finish, Vec x) {
  return at_most(at_least(x, splat(finish.low)), splat(finish.high));
}

}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
