// Sizes of images, and the limits on them.
#pragma once

#include <cstdint>
#include <string_view>

#include "memory/check.hpp"

namespace troupe {

namespace limits {

/// Of any image, decoded or resized. Pillow refuses files past the same figure.
inline constexpr int64_t image_pixels = 178'956'970;
/// This bounds the tables that grow with one side, such as a filter's weights.
inline constexpr int64_t image_side = 1'000'000;
/// Each scan is a pass over the whole image, and can take as little as ten bytes of the file.
inline constexpr int jpeg_scans = 100;
/// Boxes kept from one image by non-maximum suppression, as in YOLO's own code.
inline constexpr size_t yolo_boxes = 300;

}  // namespace limits

struct Extent {
  int64_t height = 0;
  int64_t width = 0;

  [[nodiscard]] int64_t pixels() const { return height * width; }
  friend bool operator==(Extent, Extent) = default;
};

/// A rectangle of pixels.
struct Window {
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
