// Resize, one axis at a time. Coordinates are float32, as in the frameworks that export it, so that
// ties between neighbours fall the same way.
#include <cmath>
#include <numeric>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/resample.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

class Resize final : public Operator {
 public:
  explicit Resize(AttributeReader& attributes)
      : Operator({.shape_inputs = {2, 3}, .sized_by_batch = true, .keeps_layout = true}),
        mode_(attributes.choice<Mode>("mode", {"nearest", "linear", "cubic"})),
        mapping_(attributes.choice<Mapping>(
            "coordinate_transformation_mode",
            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
             "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(attributes.choice<Rounding>(
            "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", ""})),
        policy_(attributes.choice<Policy>("keep_aspect_ratio_policy",
                                          {"stretch", "not_larger", "not_smaller"})),
        axes_(attributes.find<Ints>("axes")),
        cubic_a_(attributes.real("cubic_coeff_a", -0.75F)),
        outside_(attributes.real("extrapolation_value", 0)),
        antialias_(attributes.flag("antialias")),
        exclude_outside_(attributes.flag("exclude_outside")) {}

  void infer(Inference& in) const override {
    mode_ == Mode::nearest ? in.require_movable(0) : in.require_float32(0);
    const Dims& from = in.dims(0);
    const auto axes = listed_axes(from.size());
    Dims dims = from;
    for (const size_t axis : axes) dims[axis] = Dim::size();
    in.output().dims = dims;
    in.output().layout = in.input(0).layout;

    const auto given = [&](size_t i) { return in.has(i) && product(in.dims(i)) != 0; };
    if (given(2) == given(3)) fail("it needs either scales or sizes");
    in.require_dims(given(2) ? 2 : 3, {std::ssize(axes)});
    if (mapping_ == Mapping::crop) in.require_dims(1, {2 * std::ssize(axes)});
    std::vector<float> scales;
    if (given(2)) {
      scales = in.tensor(2).to_vector<float>();
    } else if (policy_ != Policy::stretch) {
      if (!std::ranges::all_of(axes, [&](size_t axis) { return from[axis].is_number(); })) return;
      scales.assign(axes.size(), common_scale(to_shape(from), axes, in.numbers(3)));
    }
    for (size_t i = 0; i < axes.size(); ++i) {
      Dim& size = dims[axes[i]];
      size = scales.empty() ? in.sizes(3)[i] : scaled(from[axes[i]], scales[i], given(3));
      if (from[axes[i]] == 0 && differ(size, 0)) fail("axis {} of the input is empty", axes[i]);
    }
    in.output().dims = dims;
    in.keep_rows_unless([&](size_t input, size_t rows) {
      const bool listed = std::ranges::count(axes, rows) != 0;
      return input != 0 || dims[rows] != from[rows] || (listed && mapping_ >= Mapping::shifted);
    });
  }

  void run(const Invocation& call) const override {
    const std::vector<Axis> axes = describe_axes(call);
    const auto fill = [&](const Tensor& from, const auto& source) {
      const bool cropped = mapping_ == Mapping::crop;
      const Tensor outside = cropped ? Tensor::scalar(outside_).as(from.dtype()) : Tensor();
      remap(from, call.out(), outside.data(), call.workers, [&](size_t a, int64_t i) -> int64_t {
        const float x = coordinate(axes[a], i);
        const bool inside = x >= 0 && x <= static_cast<float>(axes[a].in - 1);
        return cropped && !inside && !axes[a].same ? -1 : source(axes[a], i, x);
      });
    };
    if (mode_ == Mode::nearest || std::ranges::all_of(axes, &Axis::same)) {
      return fill(call.in(0), [&](const Axis& axis, int64_t i, float x) {
        return axis.same ? i : nearest(x, axis);
      });
    }
    if (mapping_ != Mapping::crop) return interpolate(call, axes, call.out());
    const Tensor whole =
        call.memory.tensor(DType::float32, call.out().shape(), call.out().layout());
    interpolate(call, axes, whole);
    fill(whole, [](const Axis&, int64_t i, float) { return i; });
  }

 private:
  enum class Mode : uint8_t { nearest, linear, cubic };
  enum class Mapping : uint8_t {
    half_pixel,
    symmetric,
    pytorch,
    corners,
    asymmetric,
    shifted,
    crop
  };
  /// `simple` is how opset 10 rounds: down when enlarging, and up when shrinking.
  enum class Rounding : uint8_t { half_down, half_up, floor, ceil, simple };
  enum class Policy : uint8_t { stretch, not_larger, not_smaller };

  struct Axis {
    int64_t in;
    int64_t out;
    float scale = 1;
    /// The part of the input that is cropped, as shares of it.
    float start = 0;
    float end = 1;
    bool same = true;
  };

  [[nodiscard]] std::vector<size_t> listed_axes(size_t rank) const {
    std::vector<size_t> axes(axes_ ? axes_->size() : rank);
    if (axes_) axis_flags(*axes_, rank);
    for (size_t i = 0; i < axes.size(); ++i)
      axes[i] = axes_ ? normalize_axis((*axes_)[i], rank) : i;
    return axes;
  }

  [[nodiscard]] float common_scale(const Shape& shape, const std::vector<size_t>& axes,
                                   const Ints& sizes) const {
    float common = policy_ == Policy::not_larger ? INFINITY : 0;
    for (size_t i = 0; i < axes.size(); ++i) {
      const float scale = static_cast<float>(sizes[i]) / static_cast<float>(shape[axes[i]]);
      common = policy_ == Policy::not_larger ? std::min(common, scale) : std::max(common, scale);
    }
    return common;
  }

  static Dim scaled(const Dim& size, float scale, bool to_nearest) {
    if (!(scale > 0 && scale < 1e9F)) fail("the scale {} is out of range", scale);
    if (scale == std::floor(scale)) return size * static_cast<int64_t>(scale);
    if (!size.is_number()) return Dim::size();
    const float exact = static_cast<float>(size.number()) * scale;
    return static_cast<int64_t>(std::min(to_nearest ? std::round(exact) : exact, 1e18F));
  }

  [[nodiscard]] std::vector<Axis> describe_axes(const Invocation& call) const {
    const Shape& shape = call.in(0).shape();
    std::vector<Axis> axes;
    axes.reserve(shape.size());
    for (size_t a = 0; a < shape.size(); ++a) axes.push_back({shape[a], call.out().shape()[a]});
    const auto listed = listed_axes(shape.size());
    auto scales = call.has(2) ? call.in(2).to_vector<float>() : std::vector<float>();
    if (scales.empty() && policy_ != Policy::stretch) {
      scales.assign(listed.size(), common_scale(shape, listed, call.in(3).to_vector<int64_t>()));
    }
    const auto box =
        mapping_ == Mapping::crop ? call.in(1).to_vector<float>() : std::vector<float>();
    for (size_t i = 0; i < listed.size(); ++i) {
      Axis& axis = axes[listed[i]];
      axis.scale =
          scales.empty() ? static_cast<float>(axis.out) / static_cast<float>(axis.in) : scales[i];
      if (!box.empty()) std::tie(axis.start, axis.end) = std::pair(box[i], box[listed.size() + i]);
      axis.same = axis.scale == 1 && axis.in == axis.out && axis.start == 0 && axis.end == 1;
    }
    return axes;
  }

  /// Where a position of the output lies in the input.
  [[nodiscard]] float coordinate(const Axis& axis, int64_t position) const {
    const auto x = static_cast<float>(position);
    const auto in = static_cast<float>(axis.in);
    const auto out = static_cast<float>(axis.out);
    const float centred = (x + 0.5F) / axis.scale - 0.5F;
    switch (mapping_) {
      case Mapping::half_pixel: return centred;
      case Mapping::symmetric: return in / 2 * (1 - out / (axis.scale * in)) + centred;
      case Mapping::pytorch: return axis.out > 1 ? centred : 0;
      case Mapping::corners: return axis.out > 1 ? x * (in - 1) / (out - 1) : 0;
      case Mapping::asymmetric: return x / axis.scale;
      case Mapping::shifted: return (x + 0.5F) / axis.scale;
      default:
        if (axis.out == 1) return (axis.start + axis.end) * (in - 1) / 2;
        return axis.start * (in - 1) + x * (axis.end - axis.start) * (in - 1) / (out - 1);
    }
  }

  [[nodiscard]] int64_t nearest(float x, const Axis& axis) const {
    const bool up =
        rounding_ == Rounding::ceil || (rounding_ == Rounding::simple && axis.scale < 1);
    if (rounding_ == Rounding::half_down) x = std::ceil(x - 0.5F);
    if (rounding_ == Rounding::half_up) x += 0.5F;
    return std::clamp<int64_t>(static_cast<int64_t>(up ? std::ceil(x) : std::floor(x)), 0,
                               axis.in - 1);
  }

  [[nodiscard]] Filter filter_for(const Axis& axis) const {
    const float narrowing = antialias_ ? std::min(axis.scale, 1.0F) : 1;
    const auto reach =
        static_cast<int64_t>(std::ceil((mode_ == Mode::cubic ? 2.0F : 1.0F) / narrowing));
    Filter filter{2 * reach};
    for (int64_t position = 0; position < axis.out; ++position) {
      // What lies far outside, or nowhere, is cropped and then overwritten.
      const float x =
          std::fmin(std::fmax(coordinate(axis, position), -1.0F), static_cast<float>(axis.in));
      const auto below = static_cast<int64_t>(std::floor(x));
      for (int64_t source = below - reach + 1; source <= below + reach; ++source) {
        const float distance = (static_cast<float>(source) - x) * narrowing;
        const float weight = mode_ == Mode::cubic ? cubic_weight(distance, cubic_a_)
                                                  : std::max(1 - std::abs(distance), 0.0F);
        filter.sources.push_back(std::clamp<int64_t>(source, 0, axis.in - 1));
        filter.weights.push_back(exclude_outside_ && source != filter.sources.back() ? 0 : weight);
      }
      const auto weights = std::span(filter.weights).last(static_cast<size_t>(filter.taps));
      const float total = std::accumulate(weights.begin(), weights.end(), 0.0F);
      for (float& weight : weights) weight /= total;
    }
    return filter;
  }

  void interpolate(const Invocation& call, const std::vector<Axis>& axes, const Tensor& out) const {
    Shape logical;
    while (logical.size() < axes.size()) logical.push_back(std::ssize(logical));
    logical = stored_shape(logical, out.layout());
    const auto axis_at = [&](size_t stored) { return axes[static_cast<size_t>(logical[stored])]; };
    // The innermost axis is the slow one, so it is done while the tensor is smallest.
    std::vector<size_t> order;
    for (size_t a = axes.size(); a-- > 0;) {
      if (!axis_at(a).same) order.insert(axis_at(a).scale < 1 ? order.begin() : order.end(), a);
    }
    Tensor x = call.in(0).viewed(call.in(0).stored_shape(), Layout::plain);
    for (const size_t a : order) {
      Shape shape = x.shape();
      shape[a] = axis_at(a).out;
      const Tensor next = a == order.back() ? out : call.memory.tensor(DType::float32, shape);
      resample(filter_for(axis_at(a)), x.data<float>(), AroundAxis::of(x.shape(), a, a + 1),
               next.data<float>(), call.workers);
      x = next;
    }
  }

  Mode mode_;
  Mapping mapping_;
  Rounding rounding_;
  Policy policy_;
  std::optional<Ints> axes_;
  float cubic_a_;
  float outside_;
  bool antialias_;
  bool exclude_outside_;
};

}  // namespace

std::vector<OpSpec> resize_ops() { return {spec<Resize>("Resize", 1, 4)}; }

}  // namespace troupe
