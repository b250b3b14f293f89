#include "graph/kernels/depthwise.hpp"

#include <boost/container/small_vector.hpp>
#include <cstring>
#include <functional>
#include <span>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/depthwise_line.hpp"
#include "graph/kernels/gemm.hpp"
#include "graph/kernels/vector_code.hpp"
#include "memory/check.hpp"

namespace troupe {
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
    zeros_ = scratch.floats(zeros + stage + band + 2 * depthwise::table_size(g_));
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
      const depthwise::Line line{&g_,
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
      depthwise::convolve(line);
      if (const VectorCode* activation = p_.finish.activation) {
        activation->apply(line.out, width, line.channels, line.out_stride);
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
  constexpr int64_t least_lines = 12;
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
