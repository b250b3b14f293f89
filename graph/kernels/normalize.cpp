#include "graph/kernels/normalize.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/normalize.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/block-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// The sum of `term(at, n)` over a row, in four chains to hide the latency of addition.
template <class Term>
HWY_INLINE float sum_row(int64_t columns, const Term& term) {
  std::array<Vec, 4> sums{splat(0), splat(0), splat(0), splat(0)};
  int64_t at = 0;
  for (; at + 4 * lanes <= columns; at += 4 * lanes) {
    sums[0] = sums[0] + term(at, lanes);
    sums[1] = sums[1] + term(at + lanes, lanes);
    sums[2] = sums[2] + term(at + 2 * lanes, lanes);
    sums[3] = sums[3] + term(at + 3 * lanes, lanes);
  }
  for (; at + lanes <= columns; at += lanes) sums[0] = sums[0] + term(at, lanes);
  if (const int64_t n = columns - at; n > 0) {
    sums[1] = sums[1] + hn::IfThenElseZero(first_n(n), term(at, n));
  }
  return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

HWY_FLATTEN void softmax(const float* in, float* out, int64_t rows, int64_t columns, int64_t stride,
                         bool logarithm) {
  for (int64_t row = 0; row < rows; ++row, in += stride, out += stride) {
    Vec top = splat(-INFINITY);
    for_vectors(columns, [&](int64_t at, int64_t n) HWY_ATTR {
      top = hn::Max(top,
                    n == lanes ? load(in + at) : hn::IfThenElse(first_n(n), load(in + at, n), top));
    });
    top = hn::MaxOfLanes(Floats{}, top);
    const float sum = sum_row(columns, [&](int64_t at, int64_t n) HWY_ATTR {
      const Vec shifted = load(in + at, n) - top;
      // The next row comes from memory while this one waits on arithmetic.
      prefetch<2>(in + at, stride * 4);
      prefetch<2>(out + at, stride * 4);
      const Vec e = bounded_exp(shifted);
      store(logarithm ? shifted : e, out + at, n);
      return e;
    });
    const Vec factor = splat(logarithm ? 1 : 1 / sum);
    const Vec shift = splat(logarithm ? -std::log(sum) : 0);
    for_vectors(columns, [&](int64_t at, int64_t n) HWY_ATTR {
      store(hn::MulAdd(load(out + at, n), factor, shift), out + at, n);
    });
  }
}

HWY_FLATTEN void layer_norm(const float* in, float* out, int64_t rows, int64_t columns,
                            LayerNormParameters p) {
  const auto count = static_cast<float>(columns);
  for (int64_t row = 0; row < rows; ++row, in += columns, out += columns) {
    const auto element = [&](int64_t at, int64_t n) HWY_ATTR { return load(in + at, n); };
    const Vec mean = splat(p.centered ? sum_row(columns, element) / count : 0);
    const float squares = sum_row(columns, [&](int64_t at, int64_t n) HWY_ATTR {
      prefetch<2>(in + at, columns * 4);
      const Vec deviation = element(at, n) - mean;
      return deviation * deviation;
    });
    const Vec factor = splat(1 / std::sqrt(squares / count + p.epsilon));
    for_vectors(columns, [&](int64_t at, int64_t n) HWY_ATTR {
      Vec y = (element(at, n) - mean) * factor;
      if (p.scale != nullptr) y = y * load(p.scale + at, n);
      if (p.bias != nullptr) y = y + load(p.bias + at, n);
      store(y, out + at, n);
    });
  }
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(softmax);
HWY_EXPORT(layer_norm);

void softmax_rows(const float* in, float* out, int64_t rows, int64_t columns, int64_t stride,
                  bool logarithm) {
  HWY_DYNAMIC_DISPATCH(softmax)(in, out, rows, columns, stride, logarithm);
}

void layer_norm_rows(const float* in, float* out, int64_t rows, int64_t columns,
                     const LayerNormParameters& parameters) {
  HWY_DYNAMIC_DISPATCH(layer_norm)(in, out, rows, columns, parameters);
}

}  // namespace troupe
#endif
