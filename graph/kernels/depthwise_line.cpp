#include "graph/kernels/depthwise_line.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/depthwise_line.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/block-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

using depthwise::block_pixels;
using depthwise::Line;

/// Convolves with `Taps` neighbouring taps at a time, reading each pixel once for all of them. A
/// table lists, for each such segment of the window, its weights and then the pixels that it reads.
template <int64_t Taps, int64_t Stride>
class LineKernel {
 public:
  HWY_FLATTEN static void run(const Line& given) {
    const Line line = given;
    const Geometry::Axis axis = line.geometry->axes[2];
    const float** end = nullptr;
    bool was_inside = false;
    for (int64_t x = 0, shift = 0; x < axis.out; x += block_pixels) {
      const int64_t reach = axis.start(x + block_pixels - 1) + (axis.kernel - 1) * axis.dilation;
      const bool inside = axis.start(x) >= 0 && reach < axis.in;
      // Away from the edges, the last table serves again at an offset.
      shift = inside && was_inside ? shift + block_pixels * axis.stride * line.channels : 0;
      if (shift == 0) end = fill_table(line, x);
      was_inside = inside;
      const int64_t pixels = axis.out - x;
      int64_t c = 0;
      for (; c + lanes <= line.channels; c += lanes) block(line, end, shift, x, pixels, c, lanes);
      if (c < line.channels) block(line, end, shift, x, pixels, c, line.channels - c);
    }
  }

 private:
  static constexpr int64_t reads = (block_pixels - 1) * Stride + Taps;

  static const float** fill_table(const Line& line, int64_t x) {
    const Geometry& g = *line.geometry;
    const Geometry::Axis& axis = g.axes[2];
    const int64_t step = Taps == 1 ? axis.stride : 1;
    const float** entry = line.table;
    for (const auto [kernel_row, pixel] : line.rows) {
      const float* row = line.in + (pixel - line.origin) * line.channels;
      for (int64_t tap = 0; tap < axis.kernel; tap += Taps) {
        *entry++ = line.weights + (kernel_row * axis.kernel + tap) * g.in_channels;
        for (int64_t i = 0, at = axis.start(x) + tap * axis.dilation; i < reads; ++i, at += step) {
          *entry++ = at >= 0 && at < axis.in ? row + at * line.channels : line.zeros;
        }
      }
    }
    return entry;
  }

  HWY_INLINE static void block(const Line& line, const float* const* end, int64_t shift, int64_t x,
                               int64_t pixels, int64_t c, int64_t n) {
    const int64_t tap_stride = line.geometry->in_channels;
    Vec sums[block_pixels];
#pragma GCC unroll 8
    for (Vec& sum : sums) sum = splat(0);
    for (const float* const* entry = line.table; entry != end; entry += 1 + reads) {
      Vec weights[Taps];
#pragma GCC unroll 8
      for (int64_t t = 0; t < Taps; ++t) weights[t] = load(entry[0] + t * tap_stride + c, n);
#pragma GCC unroll 20
      for (int64_t i = 0; i < reads; ++i) {
        const Vec pixel = load(entry[1 + i] + shift + c, n);
#pragma GCC unroll 8
        for (int64_t t = 0; t < Taps; ++t) {
          if (i < t || (i - t) % Stride != 0 || (i - t) / Stride >= block_pixels) continue;
          sums[(i - t) / Stride] = hn::MulAdd(pixel, weights[t], sums[(i - t) / Stride]);
        }
      }
    }
    const Vec scale = line.scales != nullptr ? load(line.scales + c, n) : splat(1);
    const Vec bias = line.finish.bias != nullptr ? load(line.finish.bias + c, n) : splat(0);
#pragma GCC unroll 8
    for (int64_t i = 0; i < block_pixels; ++i) {
      if (i >= pixels) break;
      const int64_t at = (x + i) * line.out_stride + c;
      Vec sum = hn::MulAdd(sums[i], scale, bias);
      if (line.finish.residual != nullptr) sum = sum + load(line.finish.residual + at, n);
      store(clamp(line.finish, sum), line.out + at, n);
    }
  }
};

/// For the commonest window, 3 by 3, whose weights fit the registers. It slides along the line with
/// the sums that are under way, and so reads each pixel once and needs no table.
template <int64_t Stride>
HWY_NOINLINE HWY_FLATTEN void slide_3x3(const Line& line, int64_t c) {
  const Geometry::Axis& axis = line.geometry->axes[2];
  Vec weights[3][3];
  for_addresses<9, 1>(line.weights + c, line.geometry->in_channels,
                      [&](int64_t tap, int64_t, auto* at)
                          HWY_ATTR { weights[tap / 3][tap % 3] = load(at); });
  // A row outside the image is one pixel of zeros, over and over.
  std::array<const float*, 3> rows{line.zeros, line.zeros, line.zeros};
  std::array<int64_t, 3> steps{};
  for (const auto [row, pixel] : line.rows) {
    rows[static_cast<size_t>(row)] = line.in + (pixel - line.origin) * line.channels + c;
    steps[static_cast<size_t>(row)] = line.channels;
  }
  const float* in[3]{rows[0], rows[1], rows[2]};
  const Vec bias = line.finish.bias != nullptr ? load(line.finish.bias + c) : splat(0);
  // Adds the next column to each sum, which meets it at the tap that is given before it.
  const auto add_column = [&](const auto&... uses) HWY_ATTR {
    for_block<3, 1>([&](int64_t r, int64_t) HWY_ATTR {
      const Vec pixel = load(in[r]);
      in[r] += steps[static_cast<size_t>(r)];
      (add_product(*uses.second, pixel, weights[r][uses.first]), ...);
    });
  };
  float* out = line.out + c;
  const int64_t out_stride = line.out_stride;
  const Finish finish = line.finish;
  const auto emit = [&](Vec sum) HWY_ATTR {
    store(clamp(finish, sum), out);
    out += out_stride;
  };
  // The outputs whose last tap is in the image. With pads of at most one, only one more may follow.
  const int64_t whole = std::min(axis.out, (axis.in + axis.pad_before - 3) / Stride + 1);
  Vec first = bias;
  Vec second = bias;
  if (axis.pad_before == 0) add_column(std::pair{0, &first});
  if constexpr (Stride == 1) add_column(std::pair{1, &first}, std::pair{0, &second});
#pragma GCC unroll 3
  for (int64_t x = 0; x < whole; ++x) {
    Vec fresh = bias;
    if constexpr (Stride == 1) {
      add_column(std::pair{2, &first}, std::pair{1, &second}, std::pair{0, &fresh});
      emit(std::exchange(first, std::exchange(second, fresh)));
    } else {
      add_column(std::pair{1, &first});
      add_column(std::pair{2, &first}, std::pair{0, &fresh});
      emit(std::exchange(first, fresh));
    }
  }
  if (whole == axis.out) return;
  if constexpr (Stride == 2) add_column(std::pair{1, &first});
  emit(first);
}

/// It takes whole vectors of channels, and pads of at most one across.
bool can_slide(const Line& line) {
  const auto& [depth, height, width] = line.geometry->axes;
  const bool little_padding = width.pad_before <= 1 && width.start(width.out - 1) + 2 <= width.in;
  return depth.kernel == 1 && height.kernel == 3 && width.kernel == 3 && width.stride <= 2 &&
         width.dilation == 1 && width.in >= 3 && little_padding && line.channels % lanes == 0 &&
         line.scales == nullptr && line.finish.residual == nullptr;
}

void convolve_line(const Line& line) {
  const Geometry::Axis& axis = line.geometry->axes[2];
  if (can_slide(line)) {
    for (int64_t c = 0; c < line.channels; c += lanes)
      (axis.stride == 1 ? slide_3x3<1> : slide_3x3<2>)(line, c);
    return;
  }
  const auto is = [&](int64_t kernel, int64_t stride) {
    return axis.kernel == kernel && axis.stride == stride && axis.dilation == 1;
  };
  if (is(3, 1)) return LineKernel<3, 1>::run(line);
  if (is(3, 2)) return LineKernel<3, 2>::run(line);
  if (is(5, 1)) return LineKernel<5, 1>::run(line);
  if (is(5, 2)) return LineKernel<5, 2>::run(line);
  if (is(7, 1)) return LineKernel<7, 1>::run(line);
  LineKernel<1, 1>::run(line);
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(convolve_line);

void depthwise::convolve(const Line& line) { HWY_DYNAMIC_DISPATCH(convolve_line)(line); }

}  // namespace troupe
#endif
