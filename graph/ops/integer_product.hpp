// Products and convolutions of 8-bit integers.
#pragma once

#include "graph/kernels/integer_conv.hpp"
#include "graph/ops/registry.hpp"
#include "graph/ops/window.hpp"

namespace troupe {

std::vector<OpSpec> integer_product_ops();

/// What a convolution's attributes say, whatever its element types.
class IntegerWindow {
 public:
  explicit IntegerWindow(AttributeReader& attributes)
      : conv_(attributes), window_(attributes), groups_(attributes.integer("group", 1)) {}

  [[nodiscard]] int64_t groups() const { return groups_; }
  /// Checks the weights against the first input, and sets `in.multiply_adds`.
  [[nodiscard]] Dims output(Inference& in, const Dims& weights) const;
  [[nodiscard]] Geometry geometry(const Shape& input, const Shape& weights,
                                  const Shape& output) const {
    return window_.geometry(input, {weights.begin() + 2, weights.end()}, output);
  }

 private:
  Conv conv_;
  Window window_;
  int64_t groups_;
};

/// A product or a channels-last convolution with constant 8-bit weights, which gives real numbers
/// or quantises them again. Its `weights` input is the scale of each output channel, so that what
/// is fused after it rescales those, and the integers are an input of their own.
class IntegerProduct final : public Weighted {
 public:
  /// The first input's scale and zero point may be omitted.
  enum Input : uint8_t { packed = residual + 1, input_scale, input_zero };

  /// Without a `window`, `integer_shape` is that of a matrix.
  IntegerProduct(const Shape& integer_shape, std::optional<IntegerWindow> window);

  [[nodiscard]] std::shared_ptr<const IntegerProduct> quantized(const Quantization& output) const;
  /// The `packed` input. If `transposed`, a matrix has its output channels first.
  [[nodiscard]] Constant pack_integers(const Constant& integers, std::vector<int32_t> zeros,
                                       bool transposed) const;

  [[nodiscard]] size_t output_channel_axis(size_t rank) const override {
    return window_ ? 1 : rank - 1;
  }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  [[nodiscard]] std::shared_ptr<Weighted> clone() const override {
    return std::make_shared<IntegerProduct>(*this);
  }
  [[nodiscard]] Constant rearrange(const Constant& unpacked) const override { return unpacked; }
  [[nodiscard]] bool is_depthwise() const;

  Shape integer_shape_;
  std::optional<IntegerWindow> window_;
  std::optional<Quantization> output_;
};

}  // namespace troupe
