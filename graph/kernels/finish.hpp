#pragma once

#include <cstdint>
#include <limits>

namespace troupe {

class VectorCode;

/// What a product or convolution does to each sum while it is still in registers or cache:
/// activation(clamp(sum + bias + residual)).
struct Finish {
  /// One for each output column.
  const float* bias = nullptr;
  /// Laid out like the output, and it may be the output.
  const float* residual = nullptr;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  /// A formula of one input.
  const VectorCode* activation = nullptr;

  /// The same, for the part of the output that starts at `offset`, in `column`.
  [[nodiscard]] Finish from(int64_t offset, int64_t column) const {
    Finish part = *this;
    if (bias != nullptr) part.bias += column;
    if (residual != nullptr) part.residual += offset;
    return part;
  }
};

}  // namespace troupe
