#include "graph/kernels/depthwise.hpp"

#include <boost/container/small_vector.hpp>
#include <functional>
#include <span>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/gemm.hpp"
#include "graph/kernels/vector_code.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

#ifndef TROUPE_DEPTHWISE_LINE
#define TROUPE_DEPTHWISE_LINE
namespace troupe {
namespace {

/// The pixels that are computed together. With a row of seven taps, they fit 16 registers.
constexpr int64_t block_pixels = 7;

/// One row of output pixels, for some of the channels.
struct Line {
  const Geometry* geometry;
  /// For each row of the window that meets the image, its number and the first pixel of that row.
  std::span<const std::pair<int64_t, int64_t>> rows;
  int64_t channels;
  /// The input from pixel `origin` on, with `channels` floats to a pixel.
  const float* in;
  int64_t origin;
  const float* weights;
  const float* scales;
  float* out;
  int64_t out_stride;
  Finish finish;
  /// A pixel of zeros, and room for `table_size` pointers.
  const float* zeros;
  const float** table;
};

int64_t table_size(const Geometry& g) { return g.taps() * (block_pixels + 1); }

}  // namespace
}  // namespace troupe
#endif

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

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

void convolve_line(const Line& line) {
  const Geometry::Axis& axis = line.geometry->axes[2];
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

namespace {

/// Some lines and channels of the output.
struct Part {
  int64_t first_line;
  int64_t last_line;
  int64_t first_channel;
  int64_t channels;
};

/// Writes `count` input pixels from `first` on, with the part's channels, one after another.
using Source = std::function<void(const Part& part, int64_t first, int64_t count, float* to)>;

int64_t lines_of(const Geometry& g) { return g.batch * g.axes[0].out * g.axes[1].out; }

double total_ns(const Geometry& g) {
  return static_cast<double>(g.out_pixels()) * static_cast<double>(g.taps() + 4) *
         static_cast<double>(g.in_channels + 16) * 0.02;
}

/// Computes a part, from the problem's own input unless there is a `source`.
class PartRunner {
 public:
  PartRunner(const ConvProblem& problem, const Part& part, const Source* source,
             const ByteImages* bytes, Scratch& scratch)
      : p_(problem), g_(problem.geometry), part_(part), source_(source), bytes_(bytes) {
    // A band should stay well inside the L2 cache, and give a product enough rows.
    constexpr int64_t band_floats = 32768;
    const Geometry::Axis& height = g_.axes[1];
    const int64_t row_floats = g_.axes[2].in * part.channels;
    const int64_t window = (height.kernel - 1) * height.dilation + 1;
    band_rows_ = std::min(height.in, std::max(window + height.stride,
                                              band_floats / std::max<int64_t>(row_floats, 1)));
    const int64_t zeros = round_up(part.channels, 16);
    const int64_t stage = bytes != nullptr ? round_up(g_.axes[2].out * part.channels, 16) : 0;
    const int64_t band = source != nullptr ? round_up(band_rows_ * row_floats, 16) : 0;
    zeros_ = scratch.floats(zeros + stage + band + 2 * table_size(g_));
    stage_ = std::fill_n(zeros_, zeros, 0.0F);
    band_ = stage_ + stage;
    table_ = reinterpret_cast<const float**>(band_ + band);
  }

  void run() {
    const int64_t width = g_.axes[2].out;
    const int64_t c = part_.first_channel;
    const bool quantizes = bytes_ != nullptr && bytes_->output;
    // With a width of one tap and one output, windows are whole rows and a cursor steps by lines.
    Geometry by_rows = g_;
    by_rows.axes[2] = {.in = g_.axes[2].in};
    auto cursor = by_rows.cursor_at(part_.first_line);
    boost::container::small_vector<std::pair<int64_t, int64_t>, 8> found;
    for (int64_t index = part_.first_line; index < part_.last_line;
         ++index, by_rows.advance(cursor)) {
      found.clear();
      by_rows.for_window_rows(cursor, [&](int64_t row, int64_t pixel, int64_t /*taps*/) {
        found.emplace_back(row, pixel);
      });
      const std::span rows(found.data(), found.size());
      const int64_t offset = index * width * g_.in_channels + c;
      if (source_ != nullptr) make_rows_for(index);
      const Line line{&g_,
                      rows,
                      part_.channels,
                      source_ != nullptr ? band_ : p_.in,
                      first_row_ * g_.axes[2].in,
                      p_.packed_weights + c,
                      bytes_ != nullptr ? bytes_->scales + c : nullptr,
                      quantizes ? stage_ : p_.out + offset,
                      g_.in_channels,
                      p_.finish.from(offset, c),
                      zeros_,
                      table_};
      HWY_DYNAMIC_DISPATCH(convolve_line)(line);
      if (const VectorCode* activation = p_.finish.activation) {
        line.channels == line.out_stride
            ? activation->apply(line.out, 1, width * line.channels, 0)
            : activation->apply(line.out, width, line.channels, line.out_stride);
      }
      if (quantizes) quantize(stage_, bytes_->out + offset, width * line.channels, *bytes_->output);
    }
  }

 private:
  /// The input rows that a line's windows span, counted through the batch.
  [[nodiscard]] std::pair<int64_t, int64_t> rows_under(int64_t line) const {
    const Geometry::Axis& height = g_.axes[1];
    const int64_t top = height.start(line % height.out);
    const auto row = [&](int64_t y) {
      return line / height.out * height.in + std::clamp<int64_t>(y, 0, height.in);
    };
    return {row(top), row(top + (height.kernel - 1) * height.dilation + 1)};
  }

  /// Moves the band on, if it must, keeping the rows that are still needed.
  void make_rows_for(int64_t line) {
    const auto [first, last] = rows_under(line);
    if (last <= last_row_) return;
    const int64_t width = g_.axes[2].in;
    const int64_t kept = std::max<int64_t>(last_row_ - first, 0);
    const int64_t row_floats = width * part_.channels;
    if (kept != 0) {
      std::memmove(band_, band_ + (first - first_row_) * row_floats,
                   static_cast<size_t>(kept * row_floats) * sizeof(float));
    }
    first_row_ = first;
    last_row_ = std::min(first + band_rows_, rows_under(part_.last_line - 1).second);
    (*source_)(part_, (first + kept) * width, (last_row_ - first - kept) * width,
               band_ + kept * row_floats);
  }

  const ConvProblem& p_;
  const Geometry& g_;
  Part part_;
  const Source* source_;
  const ByteImages* bytes_;
  int64_t band_rows_;
  int64_t first_row_ = 0;
  int64_t last_row_ = 0;
  float* zeros_;
  float* stage_;
  float* band_;
  const float** table_;
};

void run_by_lines(const ConvProblem& p, const Source* source, const ByteImages* bytes,
                  Workers& workers) {
  const int64_t lines = lines_of(p.geometry);
  workers.for_ranges(
      lines, total_ns(p.geometry) / static_cast<double>(lines),
      [&](int64_t first, int64_t last, Scratch& scratch) {
        PartRunner(p, {first, last, 0, p.geometry.in_channels}, source, bytes, scratch).run();
      });
}

int64_t packed_floats(const Shape& weights, int64_t /*groups*/) { return weights.count(); }

void pack(const Tensor& weights, int64_t channels, float* packed) {
  const int64_t taps = weights.shape().count(2);
  transpose_floats(weights.data<float>(), taps, packed, channels, taps, channels);
}

void run(const ConvProblem& p, Workers& workers) { run_by_lines(p, nullptr, nullptr, workers); }

}  // namespace

const ConvMethod depthwise_conv{packed_floats, pack, run};

void depthwise_of_bytes(const ConvProblem& depthwise, const ByteImages& bytes, Workers& workers) {
  const Source widen = [&](const Part& part, int64_t first, int64_t count, float* to) {
    dequantize(bytes.in + first * part.channels, to, count * part.channels, bytes.input);
  };
  run_by_lines(depthwise, &widen, &bytes, workers);
}

void pointwise_then_depthwise(const ConvProblem& pointwise, const ConvProblem& depthwise,
                              Workers& workers) {
  const int64_t k = pointwise.geometry.in_channels;
  const int64_t n = pointwise.geometry.out_channels;
  const Source expand = [&](const Part& part, int64_t first, int64_t count, float* to) {
    gemm({count, part.channels, k, pointwise.in + first * k, k,
          pointwise.packed_weights + part.first_channel * k, to, part.channels,
          pointwise.finish.from(0, part.first_channel),
          pointwise.packed_weights + (part.first_channel + part.channels) % n * k});
  };
  // Parts that share an edge both compute the rows there, so small images are cut by channels.
  constexpr int64_t least_lines = 6;
  const double ns = gemm_ns(pointwise.geometry.out_pixels(), n, k) + total_ns(depthwise.geometry);
  const int64_t lines = lines_of(depthwise.geometry);
  const int64_t wanted = ns < Workers::shared_ns ? 1 : workers.count();
  const int64_t most_parts = std::max(wanted, static_cast<int64_t>(ns / 1e6));
  const int64_t line_parts =
      std::clamp<int64_t>(lines / least_lines, 1, round_up(most_parts, wanted));
  const int64_t panels = ceil_div(n, panel_width());
  workers.parallel_for(line_parts * panels, ns, [&](int64_t index, Scratch& scratch) {
    const int64_t channel = index % panels * panel_width();
    const Part part{Workers::share(lines, line_parts, index / panels),
                    Workers::share(lines, line_parts, index / panels + 1), channel,
                    std::min(panel_width(), n - channel)};
    PartRunner(depthwise, part, &expand, nullptr, scratch).run();
  });
}

}  // namespace troupe
#endif
