// Sums, maxima and minima of float32. Sums are taken in stretches, so that their error grows little
// with their length.
#include "graph/kernels/reduce.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/reduce_floats.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

constexpr int64_t stretch = 64;

struct Sum {
  static constexpr float start = 0;
  static Vec fold(Vec a, Vec b) { return a + b; }
  static double fold(double total, Vec x) { return total + sum_of(x); }
};

template <bool Largest>
struct Extreme {
  static constexpr float start = Largest ? -INFINITY : INFINITY;
  static Vec fold(Vec a, Vec b) { return Largest ? larger(a, b) : smaller(a, b); }
  static double fold(double total, Vec x) {
    x = fold(x, splat(static_cast<float>(total)));
    if (!hn::AllFalse(Floats{}, hn::IsNaN(x))) return NAN;
    return hn::GetLane(Largest ? hn::MaxOfLanes(Floats{}, x) : hn::MinOfLanes(Floats{}, x));
  }
};

template <class Fold>
HWY_INLINE double fold_row(const float* x, int64_t length) {
  const Vec start = splat(Fold::start);
  double total = Fold::start;
  for (int64_t i = 0; i < length;) {
    const int64_t end = std::min(length, i + 4 * lanes * stretch);
    Vec chains[4] = {start, start, start, start};
    for (; i + 4 * lanes <= end; i += 4 * lanes) {
#pragma GCC unroll 4
      for (int64_t c = 0; c < 4; ++c) chains[c] = Fold::fold(chains[c], load(x + i + c * lanes));
    }
    Vec all = Fold::fold(Fold::fold(chains[0], chains[1]), Fold::fold(chains[2], chains[3]));
    for (; i < end; i += lanes) {
      all = Fold::fold(
          all, hn::IfThenElse(first_n(std::min(end - i, lanes)), load(x + i, end - i), start));
    }
    total = Fold::fold(total, all);
  }
  return total;
}

/// Folds `n` neighbouring columns into `out`. `partial` has room for them in whole vectors.
template <class Fold>
HWY_INLINE void fold_columns(const float* x, AroundAxis axis, int64_t n, float* partial,
                             float* out) {
  std::fill_n(out, n, Fold::start);
  const int64_t rows = std::max(stretch, static_cast<int64_t>(std::sqrt(axis.length)));
  for (int64_t row = 0; row < axis.length;) {
    for (int64_t j = 0; j < n; j += lanes) store(splat(Fold::start), partial + j);
    for (const int64_t end = std::min(axis.length, row + rows); row < end; ++row, x += axis.inner) {
      for (int64_t j = 0; j < n; j += lanes) {
        store(Fold::fold(load(partial + j), load(x + j, n - j)), partial + j);
      }
    }
    for (int64_t j = 0; j < n; j += lanes) {
      store(Fold::fold(load(out + j, n - j), load(partial + j)), out + j, n - j);
    }
  }
}

template <class Fold>
HWY_FLATTEN void fold_range(const float* in, AroundAxis axis, float* out, int64_t first,
                            int64_t last) {
  for (; axis.inner == 1 && first < last; ++first) {
    out[first] = static_cast<float>(fold_row<Fold>(in + first * axis.length, axis.length));
  }
  alignas(64) std::array<float, 2048> partial;
  for (int64_t n = 0; first < last; first += n) {
    const int64_t column = first % axis.inner;
    n = std::min({last - first, axis.inner - column, std::ssize(partial)});
    fold_columns<Fold>(in + (first - column) * axis.length + column, axis, n, partial.data(),
                       out + first);
  }
}

void reduce_range(Reduction reduction, const float* in, AroundAxis axis, float* out, int64_t first,
                  int64_t last) {
  if (reduction == Reduction::max) return fold_range<Extreme<true>>(in, axis, out, first, last);
  if (reduction == Reduction::min) return fold_range<Extreme<false>>(in, axis, out, first, last);
  fold_range<Sum>(in, axis, out, first, last);
  if (reduction != Reduction::mean) return;
  for (int64_t i = first; i < last; ++i) out[i] /= static_cast<float>(axis.length);
}

int64_t find_extreme(bool largest, const float* x, int64_t length) {
  const auto best = static_cast<float>(largest ? fold_row<Extreme<true>>(x, length)
                                               : fold_row<Extreme<false>>(x, length));
  for (int64_t i = 0;; i += lanes) {
    const Vec next = load(x + i, length - i);
    const auto lane =
        hn::FindFirstTrue(Floats{}, std::isnan(best) ? hn::IsNaN(next) : next == splat(best));
    if (lane >= 0) return i + lane;
  }
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(reduce_range);
HWY_EXPORT(find_extreme);

void reduce_floats(Reduction reduction, const float* in, AroundAxis axis, float* out,
                   Workers& workers) {
  // Columns are shared out in wide bands, so that each worker reads whole cache lines.
  const int64_t band = axis.inner == 1 ? 1 : 64;
  const int64_t count = axis.outer * axis.inner;
  const double ns = 3 + static_cast<double>(axis.length * band) * 0.08;
  workers.for_ranges((count + band - 1) / band, ns, [&](int64_t first, int64_t last, Scratch&) {
    HWY_DYNAMIC_DISPATCH(reduce_range)(reduction, in, axis, out, first * band,
                                       std::min(last * band, count));
  });
}

int64_t first_extreme(bool largest, const float* row, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(find_extreme)(largest, row, length);
}

}  // namespace troupe
#endif
