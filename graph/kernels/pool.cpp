#include "graph/kernels/pool.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/pool.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// For each output pixel in [first, last) and each vector of channels, folds `fold(total, x)` over
/// the window and stores `end(total, cursor)`.
template <class Fold, class End>
HWY_INLINE void fold_windows(const Geometry& geometry, const float* in, float* out, int64_t first,
                             int64_t last, Vec start, const Fold& fold, const End& end) {
  const Geometry g = geometry;
  const int64_t channels = g.in_channels;
  const int64_t step = g.axes[2].dilation * channels;
  auto cursor = g.cursor_at(first);
  for (int64_t pixel = first; pixel < last; ++pixel, g.advance(cursor)) {
    const auto block = [&]<int64_t Width>(int64_t c, int64_t n) HWY_ATTR {
      Vec totals[Width];
      std::fill_n(totals, Width, start);
      g.for_window_rows(cursor, [&](int64_t /*tap*/, int64_t source, int64_t taps) HWY_ATTR {
        for (int64_t t = 0; t < taps; ++t) {
          const float* x = in + source * channels + t * step + c;
#pragma GCC unroll 4
          for (int64_t v = 0; v < Width; ++v) {
            totals[v] = fold(totals[v], load(x + v * lanes, n));
          }
        }
      });
#pragma GCC unroll 4
      for (int64_t v = 0; v < Width; ++v) {
        const int64_t at = pixel * channels + c + v * lanes;
        store(end(totals[v], cursor), out + at, n);
      }
    };
    int64_t c = 0;
    for (; c + 4 * lanes <= channels; c += 4 * lanes) block.template operator()<4>(c, lanes);
    for (; c + 2 * lanes <= channels; c += 2 * lanes) block.template operator()<2>(c, lanes);
    for (; c < channels; c += lanes) block.template operator()<1>(c, channels - c);
  }
}

HWY_FLATTEN void pool_pixels(Pooling pooling, const Geometry& g, const float* in, float* out,
                             int64_t first, int64_t last) {
  if (pooling == Pooling::max) {
    return fold_windows(
        g, in, out, first, last, splat(-INFINITY),
        [](Vec top, Vec x) HWY_ATTR { return larger(top, x); },
        [](Vec top, const Geometry::Cursor&) HWY_ATTR { return top; });
  }
  const bool padded = pooling == Pooling::average_with_padding;
  fold_windows(
      g, in, out, first, last, splat(0), [](Vec sum, Vec x) HWY_ATTR { return sum + x; },
      [&](Vec sum, const Geometry::Cursor& cursor) HWY_ATTR {
        int64_t taps = 1;
        for (size_t i = 0; i < 3; ++i) {
          const Geometry::Axis& axis = g.axes[i];
          const int64_t from = axis.start(cursor.position[i]);
          taps *= padded ? axis.taps_before(from, axis.in + axis.pad_after)
                         : axis.taps_before(from, axis.in) - axis.taps_before(from, 0);
        }
        return sum / splat(static_cast<float>(taps));
      });
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(pool_pixels);

namespace {

double pixel_ns(const Geometry& g) {
  return 20 + static_cast<double>(g.taps()) * static_cast<double>(g.in_channels + 16) * 0.06;
}

}  // namespace

void pool(Pooling pooling, const Geometry& g, const float* in, float* out, Workers& workers) {
  workers.for_ranges(g.out_pixels(), pixel_ns(g), [&](int64_t first, int64_t last, Scratch&) {
    HWY_DYNAMIC_DISPATCH(pool_pixels)(pooling, g, in, out, first, last);
  });
}

}  // namespace troupe
#endif
