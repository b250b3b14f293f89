// Convolution over channels-last float32 images, with weights packed ahead of time.
#pragma once

#include "graph/kernels/finish.hpp"
#include "graph/kernels/geometry.hpp"
#include "graph/kernels/workers.hpp"
#include "memory/tensor.hpp"

namespace troupe {

struct ConvProblem {
  Geometry geometry;
  int64_t groups;
  const float* in;
  const float* packed_weights;
  float* out;
  Finish finish;
  /// As for `Gemm`.
  bool skips_zeros = false;
};

/// One way to convolve. `pack` takes ONNX's [out, in / groups, taps...] weights.
struct ConvMethod {
  int64_t (*packed_floats)(const Shape& weights, int64_t groups);
  void (*pack)(const Tensor& weights, int64_t groups, float* packed);
  void (*run)(const ConvProblem& problem, Workers& workers);
};

/// Any convolution, as a matrix product over windows gathered a few rows at a time.
extern const ConvMethod gathered_conv;
/// One filter for each channel.
extern const ConvMethod depthwise_conv;
/// Winograd's F(2x2, 3x3) and F(4x4, 3x3): 2-D, 3 by 3, one group, no stride or dilation, and
/// channel counts that are multiples of 16. They take 2.25 and 4 times fewer multiplications, for
/// weights 1.8 and 4 times as large.
extern const ConvMethod winograd_2x2_conv;
extern const ConvMethod winograd_4x4_conv;

/// Any convolution over plain tensors, by oneDNN: for weights that are not known ahead of time.
void library_conv(const Geometry& geometry, int64_t groups, const float* in, const float* weights,
                  const float* bias, float* out, Workers& workers);

}  // namespace troupe
