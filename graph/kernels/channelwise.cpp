// Window kernels in which each channel stands alone: pooling and depthwise convolution.
#include "graph/kernels/conv.hpp"
#include "graph/kernels/copy.hpp"
#include "graph/kernels/pool.hpp"
#include "graph/kernels/vector_code.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/channelwise.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// For each output pixel in [first, last) and each vector of `n` channels from `c`, folds
/// `fold(total, x, tap, c, n)` over the window and stores `end(total, cursor, offset, c, n)`.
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
      g.for_window_rows(cursor, [&](int64_t tap, int64_t source, int64_t taps) HWY_ATTR {
        for (int64_t t = 0; t < taps; ++t) {
          const float* x = in + source * channels + t * step + c;
#pragma GCC unroll 4
          for (int64_t v = 0; v < Width; ++v) {
            totals[v] = fold(totals[v], load(x + v * lanes, n), tap + t, c + v * lanes, n);
          }
        }
      });
#pragma GCC unroll 4
      for (int64_t v = 0; v < Width; ++v) {
        const int64_t at = pixel * channels + c + v * lanes;
        store(end(totals[v], cursor, at, c + v * lanes, n), out + at, n);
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
        [](Vec top, Vec x, auto...) HWY_ATTR { return larger(top, x); },
        [](Vec top, const auto&...) HWY_ATTR { return top; });
  }
  const bool padded = pooling == Pooling::average_with_padding;
  fold_windows(
      g, in, out, first, last, splat(0), [](Vec sum, Vec x, auto...) HWY_ATTR { return sum + x; },
      [&](Vec sum, const Geometry::Cursor& cursor, auto...) HWY_ATTR {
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

HWY_FLATTEN void convolve_pixels(const ConvProblem& p, int64_t first, int64_t last) {
  const int64_t channels = p.geometry.in_channels;
  const float* const weights = p.packed_weights;
  const Finish finish = p.finish;
  fold_windows(
      p.geometry, p.in, p.out, first, last, splat(0),
      [&](Vec sum, Vec x, int64_t tap, int64_t c, int64_t n)
          HWY_ATTR { return hn::MulAdd(x, load(weights + tap * channels + c, n), sum); },
      [&](Vec sum, const Geometry::Cursor&, int64_t at, int64_t c, int64_t n)
          HWY_ATTR { return clamp(finish, add_terms(finish, sum, at, c, n)); });
  if (finish.activation != nullptr) {
    finish.activation->apply(p.out + first * channels, 1, (last - first) * channels, 0);
  }
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(pool_pixels);
HWY_EXPORT(convolve_pixels);

namespace {

double pixel_ns(const Geometry& g) {
  return 20 + static_cast<double>(g.taps()) * static_cast<double>(g.in_channels + 16) * 0.06;
}

int64_t packed_floats(const Shape& weights, int64_t /*groups*/) { return weights.count(); }

void pack(const Tensor& weights, int64_t channels, float* packed) {
  const int64_t taps = weights.shape().count(2);
  transpose_floats(weights.data<float>(), taps, packed, channels, taps, channels);
}

void run(const ConvProblem& p, Workers& workers) {
  workers.for_ranges(p.geometry.out_pixels(), pixel_ns(p.geometry),
                     [&](int64_t first, int64_t last, Scratch&) {
                       HWY_DYNAMIC_DISPATCH(convolve_pixels)(p, first, last);
                     });
}

}  // namespace

const ConvMethod depthwise_conv{packed_floats, pack, run};

void pool(Pooling pooling, const Geometry& g, const float* in, float* out, Workers& workers) {
  workers.for_ranges(g.out_pixels(), pixel_ns(g), [&](int64_t first, int64_t last, Scratch&) {
    HWY_DYNAMIC_DISPATCH(pool_pixels)(pooling, g, in, out, first, last);
  });
}

}  // namespace troupe
#endif
