// Conversions between float32 and 8-bit integers, which are passed as bytes of either sign.
#pragma once

#include <cstdint>

namespace troupe {

/// The integer q stands for (q - zero) * scale.
struct Quantization {
  float scale = 1;
  int32_t zero = 0;
  bool is_signed = false;

  /// Flipping these bits turns a byte into an unsigned one that is 128 more, if it was signed.
  [[nodiscard]] uint8_t flip() const { return is_signed ? 0x80 : 0; }
};

/// Rounds halves to even, and saturates. NaN becomes the least integer.
void quantize(const float* from, uint8_t* to, int64_t count, const Quantization& quantization);
void dequantize(const uint8_t* from, float* to, int64_t count, const Quantization& quantization);

struct Extremes {
  float least = 0;
  float greatest = 0;
};

/// The least and the greatest of 0 and these numbers, with NaN left out.
Extremes extremes_of(const float* numbers, int64_t count);

}  // namespace troupe
