#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "memory/allocator.hpp"
#include "models/image/extent.hpp"

namespace troupe {

/// Red, green, blue, and a byte whose value means nothing.
using Pixel = std::array<uint8_t, 4>;

/// A handle to decoded pixels. Copies and parts share them.
class Bitmap {
 public:
  /// Leaves the pixels unset.
  Bitmap(Extent extent, Allocator& memory)
      : extent_(extent),
        stride_(extent.width),
        block_(memory.allocate(static_cast<size_t>(extent.pixels()) * sizeof(Pixel))),
        first_(reinterpret_cast<Pixel*>(block_.get())) {}

  [[nodiscard]] Extent extent() const { return extent_; }
  [[nodiscard]] int64_t height() const { return extent_.height; }
  [[nodiscard]] int64_t width() const { return extent_.width; }
  /// The distance in pixels from one row to the next.
  [[nodiscard]] int64_t stride() const { return stride_; }
  [[nodiscard]] std::span<Pixel> row(int64_t y) const {
    return {first_ + y * stride_, static_cast<size_t>(extent_.width)};
  }

  /// `window` must lie inside the bitmap.
  [[nodiscard]] Bitmap part(const Cutout& window) const {
    Bitmap result = *this;
    result.extent_ = window.extent;
    result.first_ += window.top * stride_ + window.left;
    return result;
  }

 private:
  Extent extent_;
  int64_t stride_;
  std::shared_ptr<std::byte> block_;
  Pixel* first_;
};

}  // namespace troupe
