// Winograd's minimal filtering (Lavin and Gray, 2015). A patch of input and a filter are each
// transformed, multiplied point by point, and the result is transformed into a tile of output.
// Summed over channels, each point is one matrix product. Transforms run across channels, one
// vector at a time.
#include <vector>

#include "graph/kernels/conv.hpp"
#include "graph/kernels/gemm.hpp"
#include "graph/kernels/vector_code.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/conv_winograd.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// The filters that are computed together, which is a whole number of panels. With fewer, a large
/// layer would fetch its transformed input from outside the L2 cache too often.
constexpr int64_t band = 64;

template <size_t N>
using Line = std::array<Vec, N>;

HWY_INLINE Vec add_times(Vec sum, float factor, Vec x) { return hn::MulAdd(splat(factor), x, sum); }

HWY_INLINE Line<4> transform_input(const Line<4>& d) {
  return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
}

HWY_INLINE Line<6> transform_input(const Line<6>& d) {
  const Vec even = add_times(d[4], -4, d[2]);
  const Vec odd = add_times(d[3], -4, d[1]);
  const Vec near_even = d[4] - d[2];
  const Vec near_odd = d[3] - d[1];
  return {add_times(add_times(d[4], -5, d[2]), 4, d[0]),
          even + odd,
          even - odd,
          add_times(near_even, 2, near_odd),
          add_times(near_even, -2, near_odd),
          add_times(add_times(d[5], -5, d[3]), 4, d[1])};
}

HWY_INLINE Line<2> transform_output(const Line<4>& m) {
  return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
}

HWY_INLINE Line<4> transform_output(const Line<6>& m) {
  const Vec sum = m[1] + m[2];
  const Vec difference = m[1] - m[2];
  const Vec far_sum = m[3] + m[4];
  const Vec far_difference = m[3] - m[4];
  return {m[0] + sum + far_sum, add_times(difference, 2, far_difference),
          add_times(sum, 4, far_sum), add_times(difference, 8, far_difference) + m[5]};
}

HWY_INLINE Line<4> transform_filter(const Line<3>& g, Line<4> /*tag*/) {
  const Vec ends = g[0] + g[2];
  return {g[0], (ends + g[1]) * splat(0.5F), (ends - g[1]) * splat(0.5F), g[2]};
}

HWY_INLINE Line<6> transform_filter(const Line<3>& g, Line<6> /*tag*/) {
  const Vec ends = g[0] + g[2];
  const Vec far_ends = add_times(g[0], 4, g[2]);
  return {g[0] / splat(4),
          (ends + g[1]) / splat(-6),
          (ends - g[1]) / splat(-6),
          add_times(far_ends, 2, g[1]) / splat(24),
          add_times(far_ends, -2, g[1]) / splat(24),
          g[2]};
}

/// Applies a line transform to the rows and then the columns of an `In` by `In` square.
template <size_t In, size_t Out, class Read, class Transform, class Write>
HWY_INLINE void transform_square(const Read& read, const Transform& transform, const Write& write) {
  std::array<Line<Out>, In> rows;
#pragma GCC unroll 6
  for (size_t i = 0; i < In; ++i) {
    Line<In> row;
#pragma GCC unroll 6
    for (size_t j = 0; j < In; ++j) row[j] = read(static_cast<int64_t>(i), static_cast<int64_t>(j));
    rows[i] = transform(row);
  }
#pragma GCC unroll 6
  for (size_t j = 0; j < Out; ++j) {
    Line<In> column;
#pragma GCC unroll 6
    for (size_t i = 0; i < In; ++i) column[i] = rows[i][j];
    const Line<Out> result = transform(column);
#pragma GCC unroll 6
    for (size_t i = 0; i < Out; ++i)
      write(static_cast<int64_t>(i), static_cast<int64_t>(j), result[i]);
  }
}

template <int64_t Size>
struct Winograd {
  static constexpr int64_t patch = Size + 2;
  static constexpr int64_t points = patch * patch;

  /// Where a tile's output starts.
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  static Corner corner_of(const Geometry& g, int64_t tile) {
    const int64_t across = ceil_div(g.axes[2].out, Size);
    const int64_t down = ceil_div(g.axes[1].out, Size);
    return {tile / across / down, tile / across % down * Size, tile % across * Size};
  }

  /// Weights go band by band, then point by point and then panel by panel, which is the order they
  /// are read in.
  HWY_FLATTEN static void pack(const Tensor& weights, float* packed) {
    const int64_t filters = weights.shape()[0];
    const int64_t channels = weights.shape()[1];
    std::vector<float> taps(static_cast<size_t>(channels * 9 * panel_width()));
    for (int64_t column = 0; column < filters; column += panel_width()) {
      const int64_t width = std::min(panel_width(), filters - column);
      const int64_t first = column / band * band;
      const int64_t plane = channels * std::min(band, filters - first);
      float* const to = packed + (first * points + column - first) * channels;
      const float* from = weights.data<float>() + column * channels * 9;
      pack_matrix({from, 1, channels * 9}, channels * 9, width, taps.data());
      for (int64_t c = 0; c < channels; ++c) {
        for (int64_t f = 0; f < width; f += lanes) {
          transform_square<3, patch>(
              [&](int64_t i, int64_t j)
                  HWY_ATTR { return load(taps.data() + (c * 9 + i * 3 + j) * width + f); },
              [](const Line<3>& g) HWY_ATTR { return transform_filter(g, Line<patch>{}); },
              [&](int64_t i, int64_t j, Vec u)
                  HWY_ATTR { store(u, to + (i * patch + j) * plane + c * width + f); });
        }
      }
    }
  }

  /// Writes one tile's points, `plane` apart.
  HWY_FLATTEN static void spread(const ConvProblem& p, int64_t tile, float* to, int64_t plane) {
    const int64_t channels = p.geometry.in_channels;
    const int64_t height = p.geometry.axes[1].in;
    const int64_t width = p.geometry.axes[2].in;
    const Corner corner = corner_of(p.geometry, tile);
    const int64_t y = p.geometry.axes[1].start(corner.y);
    const int64_t x = p.geometry.axes[2].start(corner.x);
    const float* const in = p.in;
    const int64_t origin = ((corner.image * height + y) * width + x) * channels;
    const auto each_vector = [&](const auto& inside) HWY_ATTR {
      for (int64_t c = 0; c < channels; c += lanes) {
        transform_square<patch, patch>(
            [&](int64_t i, int64_t j) HWY_ATTR {
              return inside(i, j) ? load(in + (origin + (i * width + j) * channels + c)) : splat(0);
            },
            [](const Line<patch>& d) HWY_ATTR { return transform_input(d); },
            [&](int64_t i, int64_t j, Vec v)
                HWY_ATTR { store(v, to + (i * patch + j) * plane + c); });
      }
    };
    if (y >= 0 && x >= 0 && y + patch <= height && x + patch <= width) {
      return each_vector([](int64_t, int64_t) { return true; });
    }
    each_vector([&](int64_t i, int64_t j) {
      return y + i >= 0 && y + i < height && x + j >= 0 && x + j < width;
    });
  }

  /// Turns one tile's points for the `columns` filters from `column` on into output.
  HWY_FLATTEN static void collect(const ConvProblem& p, int64_t tile, int64_t column,
                                  int64_t columns, const float* from, int64_t plane) {
    const int64_t filters = p.geometry.out_channels;
    const int64_t height = p.geometry.axes[1].out;
    const int64_t width = p.geometry.axes[2].out;
    const Corner corner = corner_of(p.geometry, tile);
    const int64_t down = std::min(Size, height - corner.y);
    const int64_t across = std::min(Size, width - corner.x);
    const int64_t origin =
        ((corner.image * height + corner.y) * width + corner.x) * filters + column;
    const Finish finish = p.finish.from(origin, column);
    float* const out = p.out + origin;
    for (int64_t f = 0; f < columns; f += lanes) {
      transform_square<patch, Size>(
          [&](int64_t i, int64_t j) HWY_ATTR { return load(from + (i * patch + j) * plane + f); },
          [](const Line<patch>& m) HWY_ATTR { return transform_output(m); },
          [&](int64_t i, int64_t j, Vec sum) HWY_ATTR {
            const int64_t at = (i * width + j) * filters + f;
            if (i < down && j < across)
              store(clamp(finish, add_terms(finish, sum, at, f)), out + at);
          });
    }
    for (int64_t i = 0; finish.activation != nullptr && i < down; ++i) {
      finish.activation->apply(out + i * width * filters, across, columns, filters);
    }
  }

  /// The output of some tiles, as rows, and some filters, as columns.
  static void run_part(const ConvProblem& p, const GemmTiles::Tile& part, Scratch& scratch) {
    const int64_t channels = p.geometry.in_channels;
    // The extra cache line keeps a tile's points out of one another's cache sets.
    const int64_t in_plane = part.rows * channels | 16;
    const int64_t out_plane = part.rows * band | 16;
    float* const inputs = scratch.floats(points * (in_plane + out_plane));
    float* const sums = inputs + points * in_plane;
    for (int64_t t = 0; t < part.rows; ++t)
      spread(p, part.row + t, inputs + t * channels, in_plane);

    const float* const first_weights = p.packed_weights + part.column * points * channels;
    const float* weights = first_weights;
    const int64_t end = part.column + part.columns;
    for (int64_t column = part.column; column < end; column += band) {
      const int64_t width = std::min(band, end - column);
      for (int64_t point = 0; point < points; ++point, weights += channels * width) {
        const bool last = point == points - 1 && column + width == end;
        gemm({.m = part.rows,
              .n = width,
              .k = channels,
              .a = inputs + point * in_plane,
              .a_stride = channels,
              .packed_b = weights,
              .c = sums + point * out_plane,
              .c_stride = width,
              .upcoming = last ? first_weights : weights + channels * width,
              // A point of the larger tile mixes too many pixels to be zero often.
              .skips_zeros = Size == 2 && p.skips_zeros});
      }
      for (int64_t t = 0; t < part.rows; ++t) {
        collect(p, part.row + t, column, width, sums + t * width, out_plane);
      }
    }
  }
};

void pack_filters(int64_t size, const Tensor& weights, float* packed) {
  (size == 2 ? Winograd<2>::pack : Winograd<4>::pack)(weights, packed);
}

void convolve(int64_t size, const ConvProblem& p, Workers& workers) {
  const Geometry& g = p.geometry;
  const int64_t points = (size + 2) * (size + 2);
  const int64_t tiles = g.batch * ceil_div(g.axes[1].out, size) * ceil_div(g.axes[2].out, size);
  const double ns = static_cast<double>(points) * gemm_ns(tiles, g.out_channels, g.in_channels);
  // Small weights stay in the L2 cache beside a few tiles. Large ones stream past as many as fit.
  const bool small = points * g.in_channels * g.out_channels <= 160000;
  const int64_t max_tiles =
      small ? 12 : std::max<int64_t>(200000 / (points * (g.in_channels + band)), 54);
  // A band stands for a panel here, so that no part starts within one.
  const int64_t panel = panel_width();
  const GemmTiles parts(tiles, ceil_div(g.out_channels, band) * panel, max_tiles, 0,
                        workers.count());
  workers.parallel_for(parts.count(), ns, [&](int64_t index, Scratch& scratch) {
    GemmTiles::Tile part = parts[index];
    part.column = part.column / panel * band;
    part.columns = std::min(part.columns / panel * band, g.out_channels - part.column);
    (size == 2 ? Winograd<2>::run_part : Winograd<4>::run_part)(p, part, scratch);
  });
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(pack_filters);
HWY_EXPORT(convolve);

namespace {

template <int64_t Size>
int64_t packed_floats(const Shape& weights, int64_t /*groups*/) {
  return (Size + 2) * (Size + 2) * weights.count(0, 2);
}

template <int64_t Size>
void pack(const Tensor& weights, int64_t /*groups*/, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_filters)(Size, weights, packed);
}

template <int64_t Size>
void run(const ConvProblem& p, Workers& workers) {
  HWY_DYNAMIC_DISPATCH(convolve)(Size, p, workers);
}

}  // namespace

const ConvMethod winograd_2x2_conv{packed_floats<2>, pack<2>, run<2>};
const ConvMethod winograd_4x4_conv{packed_floats<4>, pack<4>, run<4>};

}  // namespace troupe
#endif
