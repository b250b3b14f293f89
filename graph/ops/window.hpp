// Operators that slide a window over images.
#pragma once

#include "graph/kernels/conv.hpp"
#include "graph/kernels/pool.hpp"
#include "graph/ops/weighted.hpp"

namespace troupe {

/// A list of sizes, each of which must be `least` or more.
Ints read_sizes(AttributeReader& attributes, std::string_view name, int64_t least);

/// The attributes that convolution and pooling share. The kernel's size is given apart.
class Window {
 public:
  explicit Window(AttributeReader& attributes);

  /// The output's dimensions, with the input's channels.
  [[nodiscard]] Dims output(const Dims& input, const Dims& kernel, bool round_up = false) const;
  /// The reverse: those of the input that gives `output`, with `extra` pixels after each axis.
  [[nodiscard]] Dims input(const Dims& output, const Dims& kernel, const Ints& extra) const;
  [[nodiscard]] Geometry geometry(const Shape& input, std::span<const int64_t> kernel,
                                  const Shape& output) const;
  [[nodiscard]] bool is_dense() const;
  /// Makes the padding whatever the sizes given to `geometry` call for.
  void pad_to_fit();

 private:
  enum class AutoPad : uint8_t { none, valid, same_upper, same_lower };

  void check_axes(const Dims& image, const Dims& kernel) const;

  AutoPad auto_pad_;
  Ints strides_;
  Ints dilations_;
  Ints pads_;
};

/// Convolution as ONNX has it. With constant weights, a pass turns it into a `PackedConv`.
class Conv final : public Operator {
 public:
  explicit Conv(AttributeReader& attributes);
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  friend class PackedConv;
  [[nodiscard]] Dims output(Inference& in, const Dims& weights) const;

  Window window_;
  int64_t groups_;
  Ints kernel_;
};

/// Takes and gives channels-last tensors.
class PackedConv final : public Weighted {
 public:
  PackedConv(const Conv& conv, const Shape& weight_shape);

  [[nodiscard]] size_t output_channel_axis(size_t /*rank*/) const override { return 1; }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

  [[nodiscard]] bool is_depthwise() const { return method_ == &depthwise_conv; }
  /// Whether it has one tap, one group and no stride. It may still be padded.
  [[nodiscard]] bool is_pointwise() const;
  [[nodiscard]] ConvProblem problem(const Invocation& call) const;

 private:
  [[nodiscard]] std::shared_ptr<Weighted> clone() const override {
    return std::make_shared<PackedConv>(*this);
  }
  [[nodiscard]] Constant rearrange(const Constant& unpacked) const override;

  Conv conv_;
  const ConvMethod* method_ = &gathered_conv;
};

/// Keeps its input's layout, and is fastest on channels-last tensors.
class WindowPool final : public Operator {
 public:
  WindowPool(AttributeReader& attributes, Pooling pooling);
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  Window window_;
  Ints kernel_;
  bool round_up_;
  Pooling pooling_;
};

}  // namespace troupe
