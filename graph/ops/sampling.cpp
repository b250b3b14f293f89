// Operators that read images at places that another input gives.
#include <cmath>

#include "graph/kernels/matmul.hpp"
#include "graph/kernels/resample.hpp"
#include "graph/ops/registry.hpp"
#include "graph/ops/window.hpp"

namespace troupe {
namespace {

/// How a place on one axis is mixed from pixels. Those that count as zero are left out.
class Taps {
 public:
  struct Tap {
    int64_t index;
    float weight;
  };

  /// Linear interpolation, with zeros outside the axis.
  static Taps linear(float x, int64_t size) {
    Taps taps;
    if (!(x > -1 && x < static_cast<float>(size))) return taps;
    const float below = std::floor(x);
    if (below >= 0) taps.add(static_cast<int64_t>(below), 1 - (x - below));
    if (const auto above = static_cast<int64_t>(below) + 1; above < size)
      taps.add(above, x - below);
    return taps;
  }

  void add(int64_t index, float weight) { taps_[count_++] = {index, weight}; }
  [[nodiscard]] const Tap* begin() const { return taps_.data(); }
  [[nodiscard]] const Tap* end() const { return taps_.data() + count_; }

 private:
  std::array<Tap, 4> taps_{};
  size_t count_ = 0;
};

float sample(const float* plane, int64_t width, const Taps& rows, const Taps& columns) {
  float sum = 0;
  for (const auto& row : rows) {
    for (const auto& column : columns) {
      sum += row.weight * column.weight * plane[row.index * width + column.index];
    }
  }
  return sum;
}

/// The first input must be a batch of images with pixels, and the second of the same type.
const Dims& check_images(const Inference& in) {
  in.require_float32(0);
  in.require_same_dtype(0, 1);
  in.require_rank(0, 4, 4);
  if (product(in.dims(0), 2) == 0) fail("the images {} are empty", to_string(in.dims(0)));
  return in.dims(0);
}

struct GridSample final : Operator {
  enum class Mode : uint8_t { bilinear, nearest, bicubic } mode;
  enum class Padding : uint8_t { zeros, border, reflection } padding;
  bool corners;

  explicit GridSample(AttributeReader& attributes)
      : mode(attributes.choice<Mode>("mode", {"bilinear", "nearest", "bicubic"})),
        padding(attributes.choice<Padding>("padding_mode", {"zeros", "border", "reflection"})),
        corners(attributes.flag("align_corners")) {}

  void infer(Inference& in) const override {
    const Dims& x = check_images(in);
    in.require_rank(1, 4, 4);
    const Dims& grid = in.dims(1);
    in.require_dims(1, {x[0], grid[1], grid[2], 2});
    in.output().dims = Dims{x[0], x[1], grid[1], grid[2]};
    in.keep_leading_rows(2);
  }

  [[nodiscard]] Taps taps_at(float share, int64_t size) const {
    const auto pixels = static_cast<float>(size);
    float x = corners ? (share + 1) / 2 * (pixels - 1) : ((share + 1) * pixels - 1) / 2;
    x = std::fmin(std::fmax(x, -1e9F), 1e9F);
    Taps taps;
    const auto add = [&](float place, float weight) {
      auto index = static_cast<int64_t>(place);
      if (padding == Padding::border) index = std::clamp<int64_t>(index, 0, size - 1);
      if (padding == Padding::reflection) {
        const int64_t period = corners ? std::max<int64_t>(2 * size - 2, 1) : 2 * size;
        index = (index % period + period) % period;
        if (index >= size) index = period - index - (corners ? 0 : 1);
      }
      if (index >= 0 && index < size) taps.add(index, weight);
    };
    const float below = std::floor(x);
    if (mode == Mode::nearest) add(std::nearbyint(x), 1);
    if (mode == Mode::bilinear) add(below, 1 - (x - below));
    if (mode == Mode::bilinear) add(below + 1, x - below);
    if (mode != Mode::bicubic) return taps;
    for (const float step : {-1.0F, 0.0F, 1.0F, 2.0F})
      add(below + step, cubic_weight(x - below - step, -0.75F));
    return taps;
  }

  void run(const Invocation& call) const override {
    const Shape& x = call.in(0).shape();
    const int64_t height = call.out().shape()[2];
    const int64_t width = call.out().shape()[3];
    const auto ns = static_cast<double>(width * (20 + 3 * x[1]));
    call.workers.for_ranges(x[0] * height, ns, [&](int64_t first, int64_t last, Scratch&) {
      std::vector<std::pair<Taps, Taps>> places(static_cast<size_t>(width));
      for (int64_t row = first; row < last; ++row) {
        const float* point = call.in(1).data<float>() + row * width * 2;
        for (auto& place : places) {
          place = {taps_at(point[1], x[2]), taps_at(point[0], x[3])};
          point += 2;
        }
        for (int64_t plane = row / height * x[1]; plane < (row / height + 1) * x[1]; ++plane) {
          const float* in = call.in(0).data<float>() + plane * x[2] * x[3];
          float* out = call.out().data<float>() + (plane * height + row % height) * width;
          for (const auto& [rows, columns] : places) *out++ = sample(in, x[3], rows, columns);
        }
      }
    });
  }
};

/// The first plane of the image that a region names. Throws if there is no such image.
const float* image_at(const Tensor& images, double index) {
  if (!(index >= 0 && index < static_cast<double>(images.shape()[0]))) {
    fail("a region names image {} of {}", index, describe(images));
  }
  return images.data<float>() + static_cast<int64_t>(index) * images.shape().count(1);
}

struct RoiAlign final : Operator {
  bool takes_max;
  bool half_pixel;
  std::array<int64_t, 2> bins;
  int64_t ratio;
  float scale;

  explicit RoiAlign(AttributeReader& attributes)
      : takes_max(attributes.choice<int>("mode", {"avg", "max"}) == 1),
        half_pixel(attributes.choice<int>("coordinate_transformation_mode",
                                          {"half_pixel", "output_half_pixel"}) == 0),
        bins{attributes.integer("output_height", 1), attributes.integer("output_width", 1)},
        ratio(attributes.integer("sampling_ratio", 0)),
        scale(attributes.real("spatial_scale", 1)) {}

  void infer(Inference& in) const override {
    const Dims& x = check_images(in);
    in.require_index(2);
    in.require_rank(2, 1, 1);
    in.require_dims(1, {in.dims(2)[0], 4});
    in.output().dims = Dims{in.dims(1)[0], x[1], bins[0], bins[1]};
  }

  /// The pixels that one bin draws on, along one axis.
  using Bin = std::vector<Taps::Tap>;

  /// For an average, each pixel comes once, with its whole share.
  void add_sample(Bin& bin, const Taps& taps, float samples) const {
    if (takes_max && std::ranges::size(taps) < 2) bin.push_back({0, 0});
    for (const auto [index, weight] : taps) {
      const auto known =
          takes_max ? bin.rend()
                    : std::ranges::find(bin.rbegin(), bin.rend(), index, &Taps::Tap::index);
      if (known == bin.rend()) {
        bin.push_back({index, takes_max ? weight : weight / samples});
      } else {
        known->weight += weight / samples;
      }
    }
  }

  void divide(float from, float to, int64_t size, std::vector<Bin>& parts) const {
    const float start = from * scale - (half_pixel ? 0.5F : 0);
    const float extent = (to - from) * scale;
    const float width =
        (half_pixel ? extent : std::max(extent, 1.0F)) / static_cast<float>(parts.size());
    const float samples = ratio > 0 ? static_cast<float>(ratio) : std::ceil(width);
    const auto pixels = static_cast<float>(size);
    if (!(samples <= 16 * pixels + 1024))
      fail("the region from {} to {} is far larger than the image", from, to);
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i].clear();
      for (int64_t j = 0; static_cast<float>(j) < samples; ++j) {
        const float x = start + static_cast<float>(i) * width +
                        (static_cast<float>(j) + 0.5F) * width / samples;
        const bool inside = x >= -1 && x <= pixels;
        add_sample(parts[i], inside ? Taps::linear(std::clamp(x, 0.0F, pixels - 1), size) : Taps(),
                   samples);
      }
    }
  }

  /// As the standard has it, the maximum is of the weighted pixels and not of their sums.
  [[nodiscard]] float pool(const float* plane, int64_t width, const Bin& rows,
                           const Bin& columns) const {
    float total = takes_max && !rows.empty() && !columns.empty() ? -INFINITY : 0;
    for (const auto& row : rows) {
      const float* line = plane + row.index * width;
      if (takes_max) {
        for (const auto [index, weight] : columns)
          total = std::max(total, row.weight * weight * line[index]);
        continue;
      }
      float sum = 0;
      for (const auto [index, weight] : columns) sum += weight * line[index];
      total += row.weight * sum;
    }
    return total;
  }

  void run(const Invocation& call) const override {
    const Shape& x = call.in(0).shape();
    const auto images = call.in(2).to_vector<double>();
    const int64_t each = call.out().shape().count(1);
    const auto ns = static_cast<double>(each) * 10;
    call.workers.for_ranges(std::ssize(images), ns, [&](int64_t first, int64_t last, Scratch&) {
      float* out = call.out().data<float>() + first * each;
      std::vector<Bin> rows(static_cast<size_t>(bins[0]));
      std::vector<Bin> columns(static_cast<size_t>(bins[1]));
      for (int64_t region = first; region < last; ++region) {
        const float* box = call.in(1).data<float>() + region * 4;
        divide(box[1], box[3], x[2], rows);
        divide(box[0], box[2], x[3], columns);
        const float* plane = image_at(call.in(0), images[static_cast<size_t>(region)]);
        for (int64_t c = 0; c < x[1]; ++c, plane += x[2] * x[3]) {
          for (const Bin& row : rows) {
            for (const Bin& column : columns) *out++ = pool(plane, x[3], row, column);
          }
        }
      }
    });
  }
};

struct MaxRoiPool final : Operator {
  Ints bins;
  float scale;

  explicit MaxRoiPool(AttributeReader& attributes)
      : bins(attributes.require<Ints>("pooled_shape")), scale(attributes.real("spatial_scale", 1)) {
    if (bins.size() != 2) fail("pooled_shape is {}, not a height and a width", format_list(bins));
  }

  void infer(Inference& in) const override {
    const Dims& x = check_images(in);
    in.require_rank(1, 2, 2);
    in.require_dims(1, {in.dims(1)[0], 5});
    in.output().dims = Dims{in.dims(1)[0], x[1], bins[0], bins[1]};
  }

  /// The first pixel of bin `i` of `count` along one axis of a region, and the one past its last.
  [[nodiscard]] std::pair<int64_t, int64_t> span_of(float from, float to, int64_t i, int64_t count,
                                                    int64_t size) const {
    const float start = std::round(from * scale);
    const float bin =
        std::max(std::round(to * scale) - start + 1, 1.0F) / static_cast<float>(count);
    const auto inside = [&](float x) {
      return std::min(static_cast<int64_t>(std::fmin(std::fmax(start + x, 0.0F), 1e18F)), size);
    };
    return {inside(std::floor(static_cast<float>(i) * bin)),
            inside(std::ceil(static_cast<float>(i + 1) * bin))};
  }

  void run(const Invocation& call) const override {
    const Shape& x = call.in(0).shape();
    const int64_t each = bins[0] * bins[1];
    const auto ns = static_cast<double>(each) * 30;
    call.workers.for_ranges(
        call.out().count() / each, ns, [&](int64_t first, int64_t last, Scratch&) {
          for (int64_t item = first; item < last; ++item) {
            const float* box = call.in(1).data<float>() + item / x[1] * 5;
            const float* plane = image_at(call.in(0), box[0]) + item % x[1] * x[2] * x[3];
            for (int64_t bin = 0; bin < each; ++bin) {
              const auto [top, bottom] = span_of(box[2], box[4], bin / bins[1], bins[0], x[2]);
              const auto [left, right] = span_of(box[1], box[3], bin % bins[1], bins[1], x[3]);
              float best = top < bottom && left < right ? -INFINITY : 0;
              for (int64_t y = top; y < bottom; ++y) {
                for (int64_t i = left; i < right; ++i) best = std::max(best, plane[y * x[3] + i]);
              }
              call.out().data<float>()[item * each + bin] = best;
            }
          }
        });
  }
};

/// Samples each image's displaced windows into columns, and multiplies those by the weights.
struct DeformConv final : Operator {
  Window window;
  int64_t groups;
  int64_t offset_groups;

  explicit DeformConv(AttributeReader& attributes)
      : window(attributes),
        groups(attributes.integer("group", 1)),
        offset_groups(attributes.integer("offset_group", 1)) {
    attributes.integers("kernel_shape");  // The weights say as much.
    if (groups < 1 || offset_groups < 1) fail("group and offset_group must be positive");
  }

  void infer(Inference& in) const override {
    const Dims& x = check_images(in);
    in.require_rank(1, 4, 4);
    const Dims& w = in.dims(1);
    if (product(w) == 0 || differ(w[1] * groups, x[1]) || differ(w[0] / groups * groups, w[0]) ||
        differ(x[1] / offset_groups * offset_groups, x[1])) {
      fail("the weights {} and the groups do not fit the input {}", to_string(w), to_string(x));
    }
    Dims dims = window.output(x, {w[2], w[3]});
    for (size_t i = 2; i < in.inputs(); ++i) {
      if (!in.has(i)) continue;
      in.require_same_dtype(0, i);
      dims[1] = product(w, 2) * offset_groups * (i == 2 ? 2 : 1);
      in.require_dims(i, i == 3 ? Dims{w[0]} : dims);
    }
    dims[1] = w[0];
    in.output().dims = dims;
    in.multiply_adds = product(dims) * product(w, 1);
    in.keep_rows_unless([&](size_t input, size_t rows) {
      return input % 2 != 0 || rows != 0 || !in.row_axes[2] || (in.has(4) && !in.row_axes[4]);
    });
  }

  void run(const Invocation& call) const override {
    const Shape& w = call.in(1).shape();
    const Geometry g =
        window.geometry(call.in(0).shape(), {w.begin() + 2, w.end()}, call.out().shape());
    const Geometry::Axis& down = g.axes[1];
    const Geometry::Axis& across = g.axes[2];
    const int64_t pixels = down.out * across.out;
    const Tensor columns = call.memory.tensor(DType::float32, {groups, w.count(1), pixels});
    for (int64_t image = 0; image < g.batch; ++image) {
      const auto fill = [&](int64_t row) {
        const int64_t channel = row / g.taps();
        const int64_t tap = row % g.taps();
        const int64_t field =
            (image * offset_groups + channel / (g.in_channels / offset_groups)) * g.taps() + tap;
        const float* plane =
            call.in(0).data<float>() + (image * g.in_channels + channel) * down.in * across.in;
        const float* shift = call.in(2).data<float>() + 2 * field * pixels;
        for (int64_t i = 0; i < pixels; ++i) {
          const int64_t y = down.start(i / across.out) + tap / across.kernel * down.dilation;
          const int64_t x = across.start(i % across.out) + tap % across.kernel * across.dilation;
          columns.data<float>()[row * pixels + i] =
              sample(plane, across.in, Taps::linear(static_cast<float>(y) + shift[i], down.in),
                     Taps::linear(static_cast<float>(x) + shift[pixels + i], across.in)) *
              (call.has(4) ? call.in(4).data<float>()[field * pixels + i] : 1);
        }
      };
      call.workers.for_ranges(g.in_channels * g.taps(), static_cast<double>(pixels) * 10,
                              [&](int64_t first, int64_t last, Scratch&) {
                                for (int64_t row = first; row < last; ++row) fill(row);
                              });
      float* out = call.out().data<float>() + image * w[0] * pixels;
      matmul(call.in(1).reshaped({groups, w[0] / groups, w.count(1)}), columns,
             {DType::float32, {groups, w[0] / groups, pixels}, out, nullptr}, call.workers);
      for (int64_t c = 0; c < w[0] && call.has(3); ++c) {
        for (int64_t i = 0; i < pixels; ++i) out[c * pixels + i] += call.in(3).data<float>()[c];
      }
    }
  }
};

}  // namespace

std::vector<OpSpec> sampling_ops() {
  return {spec<GridSample>("GridSample", 2, 2), spec<RoiAlign>("RoiAlign", 3, 3),
          spec<MaxRoiPool>("MaxRoiPool", 2, 2), spec<DeformConv>("DeformConv", 3, 5)};
}

}  // namespace troupe
