#pragma once

#include <atomic>
#include <limits>
#include <memory>

#include "graph/constant.hpp"
#include "graph/kernels/finish.hpp"
#include "graph/operator.hpp"

namespace troupe {

/// A product or convolution with constant float32 weights, and what has been fused after it. Its
/// weights are packed by the last pass; until then that input has its ONNX shape.
class Weighted : public Operator {
 public:
  enum Input : uint8_t { data, weights, bias, residual };

  struct Epilogue {
    float low = -std::numeric_limits<float>::infinity();
    float high = std::numeric_limits<float>::infinity();
    std::shared_ptr<const VectorCode> activation;

    /// Whether the output is still the plain sum, so that more can be added to it.
    [[nodiscard]] bool is_linear() const;
  };

  Weighted(const Shape& weight_shape, size_t channel_axis)
      : Operator({.in_place = {residual}}),
        weight_shape_(weight_shape),
        channel_axis_(channel_axis) {}

  [[nodiscard]] const Shape& weight_shape() const { return weight_shape_; }
  /// The axis of the weights that output channels lie along.
  [[nodiscard]] size_t channel_axis() const { return channel_axis_; }
  [[nodiscard]] int64_t channels() const { return weight_shape_[channel_axis_]; }
  /// The axis of an output of `rank` axes that they lie along.
  [[nodiscard]] virtual size_t output_channel_axis(size_t rank) const = 0;

  [[nodiscard]] const Epilogue& epilogue() const { return epilogue_; }
  [[nodiscard]] std::shared_ptr<const Weighted> with(Epilogue epilogue) const;
  /// A copy for data that is often zero. It must be made before the weights are packed.
  [[nodiscard]] std::shared_ptr<const Weighted> skipping_zeros() const;
  [[nodiscard]] bool skips_zeros() const { return finite_weights_ && *finite_weights_; }
  [[nodiscard]] Constant pack(const Constant& unpacked) const;

 protected:
  /// Sets the output, and checks the residual against it.
  static void set_output(Inference& in, Dims dims, Layout layout);
  /// If the residual has to be broadcast, it is first expanded into the output.
  [[nodiscard]] Finish finish(const Invocation& call) const;

 private:
  [[nodiscard]] virtual std::shared_ptr<Weighted> clone() const = 0;
  [[nodiscard]] virtual Constant rearrange(const Constant& unpacked) const = 0;

  Shape weight_shape_;
  size_t channel_axis_;
  Epilogue epilogue_;
  /// Zero times infinity is NaN, so zeros are skipped only once the weights were read and found
  /// finite. It is null where zeros are not expected.
  std::shared_ptr<std::atomic<bool>> finite_weights_;
};

/// MatMul by a constant matrix.
class Linear final : public Weighted {
 public:
  /// An optional input: see `RealTokens`.
  static constexpr size_t real_tokens = residual + 1;

  explicit Linear(const Shape& weight_shape) : Weighted(weight_shape, 1) {}

  [[nodiscard]] size_t output_channel_axis(size_t rank) const override { return rank - 1; }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  [[nodiscard]] std::shared_ptr<Weighted> clone() const override {
    return std::make_shared<Linear>(*this);
  }
  [[nodiscard]] Constant rearrange(const Constant& unpacked) const override;
};

}  // namespace troupe
