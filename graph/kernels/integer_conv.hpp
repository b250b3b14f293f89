// Convolution of 8-bit integers over channels-last images. A matrix product is a convolution of
// images that have one pixel.
//
// Sums are exact in 32 bits on every CPU. Without VNNI the instruction that multiplies bytes gives
// only 16 bits, so it is used where the operands show that those are enough.
#pragma once

#include <optional>

#include "graph/kernels/finish.hpp"
#include "graph/kernels/geometry.hpp"
#include "graph/kernels/quantize.hpp"
#include "graph/kernels/workers.hpp"

namespace troupe {

/// Weights as [filters, depth, taps] bytes of any strides.
struct IntegerFilters {
  const uint8_t* data;
  bool is_signed;
  int64_t filters;
  int64_t depth;
  int64_t taps;
  int64_t filter_stride;
  int64_t depth_stride;
  int64_t groups = 1;
  /// For a depthwise convolution of images of at most two axes, that does not give int32. It is
  /// faster with float32 vectors across its channels.
  bool as_floats = false;
  /// The zero point of each filter.
  const int32_t* zeros = nullptr;

  /// The size of the packed weights, in 32-bit words.
  [[nodiscard]] int64_t packed_words() const;
  void pack(int32_t* packed) const;
};

struct IntegerConv {
  Geometry geometry;
  int64_t groups;
  const uint8_t* in;
  Quantization input;
  const int32_t* packed_weights;
  void* out;
  /// One for each output channel. Without them, the output is the int32 sums.
  const float* scales = nullptr;
  Finish finish;
  /// With this the output is bytes, and without it float32.
  std::optional<Quantization> output;
  /// As the weights were packed.
  bool as_floats = false;
  /// False takes the way of CPUs that lack VNNI.
  bool allows_vnni = true;
};

void integer_conv(const IntegerConv& problem, Workers& workers);

}  // namespace troupe
