#include "graph/kernels/resample.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/resample.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// `Taps` is 0 if the number is not known.
template <int64_t Taps>
HWY_INLINE void mix_with(const Filter& filter, const float* in, AroundAxis axis, float* out,
                         int64_t first, int64_t last) {
  const int64_t taps = Taps != 0 ? Taps : filter.taps;
  const int64_t length = std::ssize(filter.sources) / taps;
  const int64_t inner = axis.inner;
  in += first / length * axis.length * inner;
  out += first * inner;
  for (int64_t start = first % length; first < last; start = 0, in += axis.length * inner) {
    const int64_t count = std::min(length - start, last - first);
    const int64_t* source = filter.sources.data() + start * taps;
    const float* weight = filter.weights.data() + start * taps;
    for (int64_t i = 0; i < count; ++i, source += taps, weight += taps, out += inner) {
      if (inner == 1) {
        float sum = 0;
        for (int64_t t = 0; t < taps; ++t) sum += weight[t] * in[source[t]];
        *out = sum;
        continue;
      }
      for (int64_t j = 0; j < inner; j += lanes) {
        Vec sum = splat(0);
        for (int64_t t = 0; t < taps; ++t) {
          sum = hn::MulAdd(splat(weight[t]), load(in + source[t] * inner + j, inner - j), sum);
        }
        store(sum, out + j, inner - j);
      }
    }
    first += count;
  }
}

void mix(const Filter& filter, const float* in, AroundAxis axis, float* out, int64_t first,
         int64_t last) {
  if (filter.taps == 2) return mix_with<2>(filter, in, axis, out, first, last);
  mix_with<0>(filter, in, axis, out, first, last);
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(mix);

void resample(const Filter& filter, const float* in, AroundAxis axis, float* out,
              Workers& workers) {
  const double ns =
      static_cast<double>(filter.taps) * (0.4 + static_cast<double>(axis.inner) * 0.1);
  workers.for_ranges(axis.outer * (std::ssize(filter.sources) / filter.taps), ns,
                     [&](int64_t first, int64_t last, Scratch&) {
                       HWY_DYNAMIC_DISPATCH(mix)(filter, in, axis, out, first, last);
                     });
}

float cubic_weight(float distance, float a) {
  const float x = std::abs(distance);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

}  // namespace troupe
#endif
