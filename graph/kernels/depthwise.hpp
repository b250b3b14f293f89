// Depthwise convolution of channels-last images that need not exist as float32 in memory. A band of
// rows at a time is made in the cache, from bytes or by a pointwise convolution.
#pragma once

#include <optional>

#include "graph/kernels/conv.hpp"
#include "graph/kernels/quantize.hpp"

namespace troupe {

/// `depthwise` of the result of `pointwise`, whose own output is never written. Images have at most
/// two axes, and `pointwise` has no residual.
void pointwise_then_depthwise(const ConvProblem& pointwise, const ConvProblem& depthwise,
                              Workers& workers);

struct ByteImages {
  const uint8_t* in;
  Quantization input;
  /// A factor for each channel's sums.
  const float* scales;
  /// Where the result goes if it is quantised. There is then no residual.
  uint8_t* out;
  std::optional<Quantization> output;
};

/// `depthwise` of bytes, for images of at most two axes.
void depthwise_of_bytes(const ConvProblem& depthwise, const ByteImages& bytes, Workers& workers);

}  // namespace troupe
