// Sizes of images, and the limits on them.
#pragma once

#include <cstdint>
#include <string_view>

#include "memory/check.hpp"
#include "memory/limits.hpp"

namespace troupe {

struct Extent {
  int64_t height = 0;
  int64_t width = 0;

  [[nodiscard]] int64_t pixels() const { return height * width; }
  friend bool operator==(Extent, Extent) = default;
};

/// A rectangle of pixels.
struct Cutout {
  int64_t top = 0;
  int64_t left = 0;
  Extent extent;
};

/// Throws if `extent` is empty or past the limits. `what` names it in the message.
inline void check_extent(Extent extent, std::string_view what) {
  const auto [height, width] = extent;
  if (height < 1 || width < 1) {
    fail("{} is {} wide and {} high, so it has no pixels", what, width, height);
  }
  if (height > limits::image_side || width > limits::image_side ||
      extent.pixels() > limits::image_pixels) {
    fail("{} is {} wide and {} high, past the limit of {} pixels, or {} on a side", what, width,
         height, limits::image_pixels, limits::image_side);
  }
}

}  // namespace troupe
