#include "graph/ops/window.hpp"

#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

int64_t at(const Ints& values, size_t i, int64_t otherwise) {
  return values.empty() ? otherwise : values[i];
}

}  // namespace

Ints read_sizes(AttributeReader& attributes, std::string_view name, int64_t least) {
  Ints sizes = attributes.integers(name);
  if (std::ranges::any_of(sizes, [&](int64_t size) { return size < least || size > INT32_MAX; })) {
    fail("{} {} is out of range", name, format_list(sizes));
  }
  return sizes;
}

Window::Window(AttributeReader& attributes)
    : auto_pad_(
          attributes.choice<AutoPad>("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})),
      strides_(read_sizes(attributes, "strides", 1)),
      dilations_(read_sizes(attributes, "dilations", 1)),
      pads_(read_sizes(attributes, "pads", 0)) {
  if (auto_pad_ != AutoPad::none) pads_.clear();
}

void Window::check_axes(const Dims& image, const Dims& kernel) const {
  const size_t n = kernel.size();
  const auto fits = [](const Ints& values, size_t count) {
    return values.empty() || values.size() == count;
  };
  if (image.size() != n + 2 || !fits(strides_, n) || !fits(dilations_, n) || !fits(pads_, 2 * n)) {
    fail("the kernel {}, strides, dilations and pads do not fit the input {}", to_string(kernel),
         to_string(image));
  }
  if (n < 1 || n > 3) unsupported("only windows of 1 to 3 axes are supported");
}

Dims Window::input(const Dims& output, const Dims& kernel, const Ints& extra) const {
  check_axes(output, kernel);
  const size_t n = kernel.size();
  if (!extra.empty() && extra.size() != n) fail("output_padding does not have {} sizes", n);
  Dims dims = output;
  for (size_t i = 0; i < n; ++i) {
    Dim& size = dims[i + 2];
    size = size * at(strides_, i, 1);
    if (auto_pad_ >= AutoPad::same_upper) continue;
    size = size + (kernel[i] - 1) * at(dilations_, i, 1) +
           (1 - at(strides_, i, 1) + at(extra, i, 0) - at(pads_, i, 0) - at(pads_, n + i, 0));
  }
  return dims;
}

void Window::pad_to_fit() {
  if (auto_pad_ != AutoPad::same_upper) auto_pad_ = AutoPad::same_lower;
}

Dims Window::output(const Dims& input, const Dims& kernel, bool round_up) const {
  check_axes(input, kernel);
  const size_t n = kernel.size();
  Dims dims = input;
  for (size_t i = 0; i < n; ++i) {
    Dim& size = dims[i + 2];
    const int64_t stride = at(strides_, i, 1);
    if (auto_pad_ >= AutoPad::same_upper) {
      size = (size + (stride - 1)) / stride;
      continue;
    }
    const Dim reach = size + at(pads_, i, 0);
    const Dim slack = reach + at(pads_, n + i, 0) - (kernel[i] - 1) * at(dilations_, i, 1) - 1 +
                      (round_up ? stride - 1 : 0);
    if (slack.is_number() && slack.number() < 0) {
      fail("the input {} is too small for the kernel {}", to_string(input), to_string(kernel));
    }
    size = slack / stride + 1;
    // Rounding up must not add a window that starts in the padding after the image.
    if (round_up) size = min(size, (reach + (stride - 1)) / stride);
  }
  return dims;
}

Geometry Window::geometry(const Shape& input, std::span<const int64_t> kernel,
                          const Shape& output) const {
  Geometry g{input[0], input[1], output[1]};
  const size_t n = kernel.size();
  for (size_t i = 0; i < n; ++i) {
    Geometry::Axis& axis = g.axes[3 - n + i];
    axis = {input[i + 2],         output[i + 2],   kernel[i],          at(strides_, i, 1),
            at(dilations_, i, 1), at(pads_, i, 0), at(pads_, n + i, 0)};
    if (auto_pad_ < AutoPad::same_upper) continue;
    const int64_t total = std::max<int64_t>(
        (axis.out - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1 - axis.in, 0);
    axis.pad_before = (total + (auto_pad_ == AutoPad::same_lower ? 1 : 0)) / 2;
    axis.pad_after = total - axis.pad_before;
  }
  return g;
}

bool Window::is_dense() const {
  const auto one = [](int64_t value) { return value == 1; };
  return std::ranges::all_of(strides_, one) && std::ranges::all_of(dilations_, one);
}

Conv::Conv(AttributeReader& attributes)
    : window_(attributes),
      groups_(attributes.integer("group", 1)),
      kernel_(read_sizes(attributes, "kernel_shape", 1)) {
  if (groups_ < 1) fail("group is {}", groups_);
}

Dims Conv::output(Inference& in, const Dims& weights) const {
  in.require_float32(0);
  const Dims& input = in.dims(0);
  if (weights.size() < 3 || input.size() != weights.size() ||
      std::ranges::find(weights, 0) != weights.end() || differ(input[1], weights[1] * groups_) ||
      differ(weights[0] / groups_ * groups_, weights[0])) {
    fail("the weights {} in {} group(s) do not fit the input {}", to_string(weights), groups_,
         to_string(input));
  }
  if (in.has(2) && (in.rank(2) != 1 || differ(in.dims(2)[0], weights[0]))) {
    fail("the bias {} does not fit the weights {}", to_string(in.dims(2)), to_string(weights));
  }
  const Dims kernel(weights.begin() + 2, weights.end());
  if (!kernel_.empty() && !std::ranges::equal(kernel, kernel_, std::not_fn(differ))) {
    fail("kernel_shape {} does not fit the weights {}", format_list(kernel_), to_string(weights));
  }
  Dims dims = window_.output(input, kernel);
  dims[1] = weights[0];
  in.multiply_adds = product(dims) * product(weights, 1);
  return dims;
}

void Conv::infer(Inference& in) const {
  in.require_same_dtype(0, 1);
  if (in.has(2)) in.require_same_dtype(0, 2);
  in.output().dims = output(in, in.dims(1));
  in.keep_rows_unless([](size_t input, size_t rows) { return input != 0 || rows != 0; });
}

void Conv::run(const Invocation& call) const {
  const Shape& weights = call.in(1).shape();
  library_conv(window_.geometry(call.in(0).shape(), {weights.begin() + 2, weights.end()},
                                call.out().shape()),
               groups_, call.in(0).data<float>(), call.in(1).data<float>(),
               call.has(2) ? call.in(2).data<float>() : nullptr, call.out().data<float>(),
               call.workers);
}

PackedConv::PackedConv(const Conv& conv, const Shape& weight_shape)
    : Weighted(weight_shape, 0), conv_(conv) {
  const int64_t filters = weight_shape[0];
  const int64_t depth = weight_shape[1];
  if (depth == 1 && filters == conv.groups_) {
    method_ = &depthwise_conv;
  } else if (weight_shape == Shape{filters, depth, 3, 3} && conv.groups_ == 1 &&
             conv.window_.is_dense() && filters % 16 == 0 && depth % 16 == 0) {
    // Wide layers see small images, where reading larger weights would cost more than it saves.
    if (filters * depth <= 256 * 256) {
      method_ = &winograd_4x4_conv;
    } else {
      method_ = &winograd_2x2_conv;
    }
  }
}

Constant PackedConv::rearrange(const Constant& unpacked) const {
  const Shape shape{method_->packed_floats(weight_shape(), conv_.groups_)};
  return {DType::float32, shape, [=, method = method_, groups = conv_.groups_] {
            Tensor packed(DType::float32, shape);
            method->pack(unpacked.read(), groups, packed.data<float>());
            return packed;
          }};
}

void PackedConv::infer(Inference& in) const {
  set_output(in, conv_.output(in, to_dims(weight_shape())), Layout::channels_last);
}

bool PackedConv::is_pointwise() const {
  return method_ == &gathered_conv && weight_shape().count(2) == 1 && conv_.groups_ == 1 &&
         conv_.window_.is_dense();
}

ConvProblem PackedConv::problem(const Invocation& call) const {
  const std::span kernel(weight_shape().begin() + 2, weight_shape().end());
  return {conv_.window_.geometry(call.in(data).shape(), kernel, call.out().shape()),
          conv_.groups_,
          call.in(data).data<float>(),
          call.in(weights).data<float>(),
          call.out().data<float>(),
          finish(call),
          skips_zeros()};
}

void PackedConv::run(const Invocation& call) const { method_->run(problem(call), call.workers); }

WindowPool::WindowPool(AttributeReader& attributes, Pooling pooling)
    : window_(attributes),
      kernel_(read_sizes(attributes, "kernel_shape", 1)),
      round_up_(attributes.flag("ceil_mode")),
      pooling_(pooling) {
  if (pooling == Pooling::max) {
    attributes.flag(
        "storage_order");  // It concerns only the indices, which another operator gives.
  } else if (attributes.flag("count_include_pad")) {
    pooling_ = Pooling::average_with_padding;
  }
}

void WindowPool::infer(Inference& in) const {
  in.require_float32(0);
  const Dims kernel(kernel_.begin(), kernel_.end());
  const Dims dims = window_.output(in.dims(0), kernel, round_up_);
  in.multiply_adds = product(dims) * product(kernel);
  in.output().dims = dims;
  in.output().layout = in.input(0).layout;
  in.keep_rows_unless([](size_t, size_t rows) { return rows > 1; });
}

void WindowPool::run(const Invocation& call) const {
  const Tensor& x = call.in(0);
  Geometry geometry = window_.geometry(x.shape(), kernel_, call.out().shape());
  if (x.layout() == Layout::plain) {
    // Each plane is then an image of one channel.
    geometry.batch *= std::exchange(geometry.in_channels, 1);
    geometry.out_channels = 1;
  }
  pool(pooling_, geometry, x.data<float>(), call.out().data<float>(), call.workers);
}

std::vector<OpSpec> window_ops() {
  return {
      spec<Conv>("Conv", 2, 3),
      spec<WindowPool>("MaxPool", 1, 1, 1, Pooling::max),
      spec<WindowPool>("AveragePool", 1, 1, 1, Pooling::average),
  };
}

}  // namespace troupe
