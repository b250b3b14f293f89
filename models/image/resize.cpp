// Matching Pillow fixes more than the filters: the horizontal pass comes first, each pass rounds to
// eight bits, and the weights depend on the order of the floating-point operations below.
#include "models/image/resize.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "models/image/blend.hpp"

namespace troupe {
namespace {

double sinc(double x) {
  x *= std::numbers::pi;
  return x == 0 ? 1 : std::sin(x) / x;
}

double box(double x) { return x > -0.5 && x <= 0.5 ? 1 : 0; }
double triangle(double x) { return std::max(0.0, 1 - std::abs(x)); }
double lanczos(double x) { return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0; }

double hamming(double x) {
  if (x == 0) return 1;
  return std::abs(x) < 1 ? sinc(x) * (0.54F + 0.46F * std::cos(x * std::numbers::pi)) : 0;
}

/// Keys' cubic with a = -0.5.
double cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

struct Filter {
  double (*weight)(double);
  double radius;
};

Filter filter_for(Resample resample) {
  switch (resample) {
    case Resample::lanczos: return {lanczos, 3};
    case Resample::bilinear: return {triangle, 1};
    case Resample::bicubic: return {cubic, 2};
    case Resample::hamming: return {hamming, 1};
    default: return {box, 0.5};
  }
}

/// One axis of a resize from `from` to `to` pixels, of which `count` from `first` are wanted.
struct Axis {
  int64_t from;
  int64_t to;
  int64_t first;
  int64_t count;

  [[nodiscard]] double step() const { return static_cast<double>(from) / static_cast<double>(to); }
};

/// For each wanted pixel along an axis, the run of source pixels that it blends.
class Taps {
 public:
  Taps(const Axis& axis, Filter filter) {
    // An axis that keeps its size is left alone.
    if (axis.from == axis.to) filter = {box, 0.5};
    const double stretch = std::max(axis.step(), 1.0);
    const double radius = filter.radius * stretch;
    std::vector<double> exact;
    for (int64_t i = axis.first; i < axis.first + axis.count; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * axis.step();
      const auto edge = [&](double at) {
        return std::clamp<int64_t>(static_cast<int64_t>(std::floor(at + 0.5)), 0, axis.from);
      };
      starts_.push_back(edge(centre - radius));
      end_ = edge(centre + radius);
      exact.clear();
      for (int64_t x = starts_.back(); x < end_; ++x) {
        exact.push_back(filter.weight((static_cast<double>(x) - centre + 0.5) * (1 / stretch)));
      }
      append_normalized(exact);
    }
  }

  /// The first source pixel that any of them reads, and how many they read from there.
  [[nodiscard]] int64_t source_first() const { return starts_.front(); }
  [[nodiscard]] int64_t source_count() const { return end_ - source_first(); }

  /// Computes line `index` from lines that lie `stride` apart and begin at `source_first`.
  void blend(int64_t index, const Pixel* lines, int64_t stride, std::span<Pixel> out) const {
    const auto i = static_cast<size_t>(index);
    blend_lines(lines + (starts_[i] - source_first()) * stride, stride,
                std::span(weights_).subspan(offsets_[i], offsets_[i + 1] - offsets_[i]), out);
  }

 private:
  void append_normalized(const std::vector<double>& exact) {
    const double sum = std::accumulate(exact.begin(), exact.end(), 0.0);
    for (const double weight : exact) {
      const double share = sum == 0 ? weight : weight / sum;
      weights_.push_back(static_cast<int32_t>(std::lround(share * (1 << weight_bits))));
    }
    offsets_.push_back(weights_.size());
  }

  std::vector<int64_t> starts_;
  int64_t end_ = 0;
  std::vector<int32_t> weights_;
  std::vector<size_t> offsets_{0};
};

void transpose(const Bitmap& in, const Bitmap& out) {
  const Pixel* source = in.row(0).data();
  const int64_t stride = in.stride();
  const int64_t width = out.width();
  for (int64_t y = 0, height = out.height(); y < height; ++y) {
    Pixel* line = out.row(y).data();
    for (int64_t x = 0; x < width; ++x) line[x] = source[x * stride + y];
  }
}

Bitmap blend_rows(const Bitmap& in, const Taps& taps, Bitmap out) {
  for (int64_t y = 0; y < out.height(); ++y) {
    taps.blend(y, in.row(0).data(), in.stride(), out.row(y));
  }
  return out;
}

/// Strips of rows are turned on their side, so that the vector lanes run across the rows and every
/// lane has the same weight.
Bitmap blend_columns(const Bitmap& in, const Taps& taps, int64_t width, Allocator& memory) {
  check_extent({in.height(), width}, "the partly resized image");
  Bitmap out({in.height(), width}, memory);
  const int64_t strip = std::min<int64_t>(16, in.height());
  const Bitmap turned({in.width(), strip}, memory);
  const Bitmap blended({width, strip}, memory);
  for (int64_t y = 0; y < in.height(); y += strip) {
    // The last strip overlaps the one before it.
    const int64_t top = std::min(y, in.height() - strip);
    transpose(in.part({top, 0, {strip, in.width()}}), turned);
    transpose(blend_rows(turned, taps, blended), out.part({top, 0, {strip, width}}));
  }
  return out;
}

/// Pillow adds the step repeatedly, and its rounding errors decide some ties.
std::vector<int64_t> nearest_sources(const Axis& axis) {
  std::vector<int64_t> sources;
  double position = axis.step() / 2;
  for (int64_t i = 0; i < axis.first + axis.count; ++i) {
    if (i >= axis.first) sources.push_back(std::min(static_cast<int64_t>(position), axis.from - 1));
    position += axis.step();
  }
  return sources;
}

Bitmap pick_nearest(const Bitmap& in, const Axis& down, const Axis& across, Allocator& memory) {
  Bitmap out({down.count, across.count}, memory);
  const std::vector<int64_t> columns = nearest_sources(across);
  for (int64_t y = 0; const int64_t source : nearest_sources(down)) {
    const Pixel* line = in.row(source).data();
    std::ranges::transform(columns, out.row(y++).begin(), [line](int64_t x) { return line[x]; });
  }
  return out;
}

}  // namespace

Bitmap resize(const Bitmap& image, Extent extent, const Cutout& window, Resample resample,
              Allocator& memory) {
  if (extent == image.extent()) return image.part(window);
  const Axis down{image.height(), extent.height, window.top, window.extent.height};
  const Axis across{image.width(), extent.width, window.left, window.extent.width};
  if (resample == Resample::nearest) return pick_nearest(image, down, across, memory);

  const Taps rows(down, filter_for(resample));
  const Taps columns(across, filter_for(resample));
  Bitmap result = image.part(
      {rows.source_first(), columns.source_first(), {rows.source_count(), columns.source_count()}});
  if (across.from != across.to) result = blend_columns(result, columns, across.count, memory);
  if (down.from != down.to) result = blend_rows(result, rows, Bitmap(window.extent, memory));
  return result;
}

}  // namespace troupe
