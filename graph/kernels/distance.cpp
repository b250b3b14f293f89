#include "graph/kernels/distance.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/distance.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

template <int64_t Rows>
HWY_INLINE void measure(const float* x, const float* points, float* out, int64_t n, int64_t k) {
  for (int64_t j = 0; j < n; j += lanes) {
    Vec sums[Rows];
    std::fill_n(sums, Rows, splat(0));
    for (int64_t p = 0; p < k; ++p) {
      const Vec point = load(points + p * n + j, n - j);
#pragma GCC unroll 8
      for (int64_t r = 0; r < Rows; ++r) {
        const Vec gap = splat(x[r * k + p]) - point;
        sums[r] = hn::MulAdd(gap, gap, sums[r]);
      }
    }
#pragma GCC unroll 8
    for (int64_t r = 0; r < Rows; ++r) store(sums[r], out + r * n + j, n - j);
  }
}

void measure_rows(const float* x, const float* points, float* out, int64_t m, int64_t n,
                  int64_t k) {
  int64_t i = 0;
  for (; i + 8 <= m; i += 8) measure<8>(x + i * k, points, out + i * n, n, k);
  for (; i < m; ++i) measure<1>(x + i * k, points, out + i * n, n, k);
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(measure_rows);

void squared_distances(const float* x, const float* points, float* out, int64_t m, int64_t n,
                       int64_t k, Workers& workers) {
  const double ns = static_cast<double>(n) * static_cast<double>(k + 4) * 0.04;
  workers.for_ranges(m, ns, [&](int64_t first, int64_t last, Scratch&) {
    HWY_DYNAMIC_DISPATCH(measure_rows)(x + first * k, points, out + first * n, last - first, n, k);
  });
}

}  // namespace troupe
#endif
