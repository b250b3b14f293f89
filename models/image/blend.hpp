#pragma once

#include <cstdint>
#include <span>

#include "models/image/bitmap.hpp"

namespace troupe {

/// Weights are in fixed point. Eight bits for a pixel and two for overshoot leave this many.
inline constexpr int weight_bits = 22;

/// Sets `out` to the weighted sum of lines of pixels, rounded and clamped. The lines start at
/// `first` and lie `stride` pixels apart.
void blend_lines(const Pixel* first, int64_t stride, std::span<const int32_t> weights,
                 std::span<Pixel> out);

}  // namespace troupe
