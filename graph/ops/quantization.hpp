// The operators that convert between real numbers and the 8-bit integers that stand for them.
#pragma once

#include "graph/kernels/quantize.hpp"
#include "graph/kernels/vector_code.hpp"
#include "graph/ops/definition.hpp"

namespace troupe {

std::vector<OpSpec> quantization_ops();

inline bool is_byte(DType dtype) { return dtype == DType::uint8 || dtype == DType::int8; }
void require_bytes(const Inference& in, size_t i);

/// QuantizeLinear or DequantizeLinear. They take a tensor, a scale and a zero point. The last two
/// are single numbers, or else vectors along an axis.
class Requantize final : public Operator {
 public:
  Requantize(AttributeReader& attributes, bool to_integers);

  [[nodiscard]] size_t axis(size_t rank) const { return normalize_axis(axis_, rank); }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  int64_t axis_;
  bool to_integers_;
};

/// A formula of tensors of one shape, with the conversions before and after it done in the cache.
class QuantizedElementwise final : public Operator {
 public:
  /// How a tensor is quantised, unless it is float32.
  using Coding = std::optional<Quantization>;

  QuantizedElementwise(const Formula& formula, std::vector<Coding> inputs, Coding output);
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  VectorCode code_;
  double ns_;
  std::vector<Coding> inputs_;
  Coding output_;
};

/// The real numbers that the inputs at these positions stand for: integers, scale and zero point.
ValueId add_dequantized(Expansion& e, std::array<size_t, 3> positions, int64_t axis = 1);
inline ValueId add_dequantized(Expansion& e, size_t first, int64_t axis = 1) {
  return add_dequantized(e, {first, first + 1, first + 2}, axis);
}
/// `x` quantised with the scale and zero point in inputs `i` and `i + 1`. Without a zero point, it
/// gets the first input's type.
ValueId add_quantized(Expansion& e, ValueId x, size_t i);

}  // namespace troupe
