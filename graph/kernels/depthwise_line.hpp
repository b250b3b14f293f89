// The vector kernels of depthwise convolution, which compute one row of pixels at a time.
#pragma once

#include <span>
#include <utility>

#include "graph/kernels/finish.hpp"
#include "graph/kernels/geometry.hpp"

namespace troupe::depthwise {

/// The pixels that are computed together. With a row of seven taps, they fit 16 registers.
inline constexpr int64_t block_pixels = 7;

/// One row of output pixels, for some of the channels.
struct Line {
  const Geometry* geometry;
  /// For each row of the window that meets the image, its number and the first pixel of that row.
  std::span<const std::pair<int64_t, int64_t>> rows;
  int64_t channels;
  /// The input from pixel `origin` on, with `channels` floats to a pixel.
  const float* in;
  int64_t origin;
  const float* weights;
  const float* scales;
  float* out;
  int64_t out_stride;
  Finish finish;
  /// A pixel of zeros, and room for `table_size` pointers.
  const float* zeros;
  const float** table;
};

inline int64_t table_size(const Geometry& g) { return g.taps() * (block_pixels + 1); }

/// Leaves the activation to the caller.
void convolve(const Line& line);

}  // namespace troupe::depthwise
