#include "graph/kernels/pool.hpp"

#include "memory/check.hpp"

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

/// What the sum of a window is divided by is the product of this over the axes.
int64_t divisor_along(const Geometry::Axis& axis, int64_t position, Pooling pooling) {
  const int64_t from = axis.start(position);
  return pooling == Pooling::average_with_padding
             ? axis.taps_before(from, axis.in + axis.pad_after)
             : axis.taps_before(from, axis.in) - axis.taps_before(from, 0);
}

/// For images of one channel, vectors lie along the width. Each output row in [first, last) folds
/// its input rows into one, and then slides a window along that.
template <bool Largest>
HWY_NOINLINE HWY_FLATTEN void fold_rows(Pooling pooling, const Geometry& geometry, const float* in,
                                        float* out, int64_t first, int64_t last, Scratch& scratch) {
  const auto fold = [](Vec a, Vec b) HWY_ATTR { return Largest ? larger(a, b) : a + b; };
  const Vec start = splat(Largest ? -INFINITY : 0);
  const Geometry::Axis width = geometry.axes[2];
  Geometry rows = geometry;
  rows.axes[2] = {};
  // The line has no padding. Outputs in [left, right) need none.
  const int64_t reach = (width.kernel - 1) * width.dilation;
  const int64_t left = std::min(ceil_div(width.pad_before, width.stride), width.out);
  const int64_t right =
      std::clamp(ceil_div(std::max<int64_t>(width.in + width.pad_before - reach, 0), width.stride),
                 left, width.out);
  const int64_t room = width.in + 2 * lanes;
  float* const line = scratch.floats(2 * room + width.out);
  float* const windows = line + room;
  float* const divisors = windows + room;
  for (int64_t x = 0; !Largest && x < width.out; ++x)
    divisors[x] = static_cast<float>(divisor_along(width, x, pooling));

  auto cursor = rows.cursor_at(first);
  for (int64_t row = first; row < last; ++row, rows.advance(cursor)) {
    for (int64_t x = 0; x < width.in + lanes; x += lanes) store(start, line + x);
    rows.for_window_rows(cursor, [&](int64_t /*tap*/, int64_t source, int64_t /*n*/) HWY_ATTR {
      const float* from = in + source * width.in;
      for (int64_t x = 0; x < width.in; x += lanes)
        store(fold(load(line + x), load(from + x, width.in - x)), line + x);
    });
    const int64_t step = width.stride < lanes ? lanes : width.stride;
    for (int64_t x = width.start(left); left < right && x <= width.start(right - 1); x += step) {
      Vec total = load(line + x);
      for (int64_t t = 1; t < width.kernel; ++t)
        total = fold(total, load(line + x + t * width.dilation));
      store(total, windows + x);
    }
    float* const to = out + row * width.out;
    for (int64_t x = left; x < right; ++x) to[x] = windows[width.start(x)];
    for (const auto& [begin, end] : {std::pair{int64_t{0}, left}, std::pair{right, width.out}}) {
      for (int64_t x = begin; x < end; ++x) {
        const int64_t from = width.start(x);
        Vec total = start;
        for (int64_t t = width.taps_before(from, 0); t < width.taps_before(from, width.in); ++t)
          total = fold(total, splat(line[from + t * width.dilation]));
        to[x] = hn::GetLane(total);
      }
    }
    if constexpr (!Largest) {
      const auto others =
          static_cast<float>(divisor_along(rows.axes[0], cursor.position[0], pooling) *
                             divisor_along(rows.axes[1], cursor.position[1], pooling));
      for (int64_t x = 0; x < width.out; x += lanes) {
        const int64_t n = width.out - x;
        store(load(to + x, n) / (load(divisors + x, n) * splat(others)), to + x, n);
      }
    }
  }
}

void pool_rows(Pooling pooling, const Geometry& g, const float* in, float* out, int64_t first,
               int64_t last, Scratch& scratch) {
  (pooling == Pooling::max ? fold_rows<true> : fold_rows<false>)(pooling, g, in, out, first, last,
                                                                 scratch);
}

HWY_FLATTEN void pool_pixels(Pooling pooling, const Geometry& g, const float* in, float* out,
                             int64_t first, int64_t last) {
  if (pooling == Pooling::max) {
    return fold_windows(
        g, in, out, first, last, splat(-INFINITY),
        [](Vec top, Vec x) HWY_ATTR { return larger(top, x); },
        [](Vec top, const Geometry::Cursor&) HWY_ATTR { return top; });
  }
  fold_windows(
      g, in, out, first, last, splat(0), [](Vec sum, Vec x) HWY_ATTR { return sum + x; },
      [&](Vec sum, const Geometry::Cursor& cursor) HWY_ATTR {
        int64_t taps = 1;
        for (size_t i = 0; i < 3; ++i)
          taps *= divisor_along(g.axes[i], cursor.position[i], pooling);
        return sum / splat(static_cast<float>(taps));
      });
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(pool_pixels);
HWY_EXPORT(pool_rows);

namespace {

double pixel_ns(const Geometry& g) {
  return 20 + static_cast<double>(g.taps()) * static_cast<double>(g.in_channels + 16) * 0.06;
}

}  // namespace

void pool(Pooling pooling, const Geometry& g, const float* in, float* out, Workers& workers) {
  if (const Geometry::Axis& width = g.axes[2]; g.in_channels == 1) {
    const double ns = 40 + static_cast<double>(g.taps() + 2) * static_cast<double>(width.out) * 0.2;
    return workers.for_ranges(
        g.out_pixels() / width.out, ns, [&](auto first, auto last, auto& scratch) {
          HWY_DYNAMIC_DISPATCH(pool_rows)(pooling, g, in, out, first, last, scratch);
        });
  }
  workers.for_ranges(g.out_pixels(), pixel_ns(g), [&](int64_t first, int64_t last, Scratch&) {
    HWY_DYNAMIC_DISPATCH(pool_pixels)(pooling, g, in, out, first, last);
  });
}

}  // namespace troupe
#endif
