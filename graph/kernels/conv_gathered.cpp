#include <vector>

#include "graph/kernels/conv.hpp"
#include "graph/kernels/copy.hpp"
#include "graph/kernels/gemm.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/conv_gathered.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/block-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// Writes the window of each of `count` output pixels as a row for each of `groups`, with zeros for
/// padding.
HWY_FLATTEN void gather_windows(const Geometry& geometry, const float* in, int64_t channels,
                                int64_t groups, int64_t first, int64_t count, float* rows,
                                int64_t stride) {
  const Geometry g = geometry;
  const int64_t step = g.axes[2].dilation * g.in_channels;
  auto cursor = g.cursor_at(first);
  const Geometry::Axis& width = g.axes[2];
  const int64_t pixel_step = width.stride * g.in_channels;
  // From this position on, windows reach past the right edge.
  const int64_t right =
      ceil_div(width.in + width.pad_before - (width.kernel - 1) * width.dilation, width.stride);
  for (int64_t i = 0; i < count;) {
    // Neighbours in a row that meet neither edge differ only by an offset.
    const int64_t x = cursor.position[2];
    const int64_t alike =
        width.start(x) < 0 ? 1 : std::clamp<int64_t>(std::min(right, width.out) - x, 1, count - i);
    int64_t filled = 0;
    const auto pad_to = [&](int64_t end) HWY_ATTR {
      for (; filled < end; filled += lanes) {
        for (int64_t p = 0; p < alike * groups; ++p)
          store(splat(0), rows + p * stride + filled, end - filled);
      }
    };
    g.for_window_rows(cursor, [&](int64_t tap, int64_t pixel, int64_t n) HWY_ATTR {
      pad_to(tap * channels);
      const int64_t together = step == channels ? n : 1;
      for (int64_t t = 0; t < n; t += together) {
        const float* from = in + pixel * g.in_channels + t * step;
        float* const to = rows + (tap + t) * channels;
        if (groups == 1) {
          copy_rows(from, pixel_step, to, stride, alike, together * channels);
          continue;
        }
        for (int64_t p = 0; p < alike; ++p) {
          copy_rows(from + p * pixel_step, channels, to + p * groups * stride, stride, groups,
                    channels);
        }
      }
      filled = (tap + n) * channels;
    });
    pad_to(g.taps() * channels);
    i += alike;
    rows += alike * groups * stride;
    cursor.position[2] += alike - 1;
    g.advance(cursor);
  }
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(gather_windows);

namespace {

int64_t packed_floats(const Shape& weights, int64_t groups) {
  return groups * packed_size(weights.count(1), weights[0] / groups);
}

void pack(const Tensor& weights, int64_t groups, float* packed) {
  const Shape& shape = weights.shape();
  const int64_t k = shape.count(1);
  const int64_t n = shape[0] / groups;
  // Within a filter, channels become the innermost axis, as they are in a gathered window.
  Tensor filters = weights;
  if (shape.count(2) != 1) {
    filters = Tensor(DType::float32, shape);
    ThisThread worker;
    permute(weights.reshaped({shape[0], shape[1], shape.count(2)}), std::array<int64_t, 3>{0, 2, 1},
            filters, worker);
  }
  for (int64_t group = 0; group < groups; ++group) {
    pack_matrix({filters.data<float>() + group * n * k, 1, k}, k, n,
                packed + group * packed_size(k, n));
  }
}

void run(const ConvProblem& p, Workers& workers) {
  const Geometry& g = p.geometry;
  const int64_t channels = g.in_channels / p.groups;
  const int64_t m = g.out_pixels();
  const int64_t n = g.out_channels / p.groups;
  const int64_t k = g.taps() * channels;
  const auto product = [&](int64_t group) {
    return Gemm{.m = m,
                .n = n,
                .k = k,
                .a = p.in,
                .packed_b = p.packed_weights + group * packed_size(k, n),
                .c = p.out + group * n,
                .c_stride = g.out_channels,
                .finish = p.finish.from(group * n, group * n),
                .skips_zeros = p.skips_zeros};
  };
  const auto pointwise = [](const Geometry::Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.in == axis.out;
  };
  if (p.groups == 1 && std::ranges::all_of(g.axes, pointwise)) {
    Gemm whole = product(0);
    whole.a_stride = k;
    return gemm(whole, workers);
  }

  // Few rows keep the windows in cache, and many make good use of each pass over the weights.
  const int64_t stride = round_up(k, 16) | 16;
  const int64_t max_rows = k * n <= 32768 ? 96 : std::clamp<int64_t>(120000 / stride, 102, 192);
  const double ns = gemm_ns(m, n, k) * static_cast<double>(p.groups);
  const GemmTiles tiles(m, n, max_rows, 0, ns < Workers::shared_ns ? 1 : workers.count());
  workers.parallel_for(tiles.count(), ns, [&](int64_t index, Scratch& scratch) {
    const auto tile = tiles[index];
    // Small groups are gathered together, so that each window is located once for all of them.
    const int64_t bundle = std::clamp<int64_t>(49152 / (tile.rows * stride), 1, p.groups);
    float* rows = scratch.floats(tile.rows * bundle * stride);
    for (int64_t first = 0; first < p.groups; first += bundle) {
      const int64_t groups = std::min(bundle, p.groups - first);
      HWY_DYNAMIC_DISPATCH(gather_windows)
      (g, p.in + first * channels, channels, groups, tile.row, tile.rows, rows, stride);
      for (int64_t i = 0; i < groups; ++i) {
        Gemm part = product(first + i).part(tile.row, tile.rows, tile.column, tile.columns);
        part.a = rows + i * stride;
        part.a_stride = groups * stride;
        // The next group's weights follow this one's.
        if (first + i + 1 < p.groups) part.upcoming = part.packed_b + packed_size(k, n);
        gemm(part);
      }
    }
  });
}

}  // namespace

const ConvMethod gathered_conv{packed_floats, pack, run};

}  // namespace troupe
#endif
