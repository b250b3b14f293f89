// EXIF orientation: reading the code, and undoing it.
#pragma once

#include <string_view>

#include "models/image/bitmap.hpp"

namespace troupe {

/// What precedes the EXIF block in a JPEG, and in some PNGs.
inline constexpr std::string_view exif_prefix{"Exif\0\0", 6};

/// The code from 1 to 8. Damaged metadata does not spoil the pixels, so it counts as 1, upright.
int exif_orientation(std::string_view exif);

Extent upright(Extent stored, int orientation);
Bitmap upright(const Bitmap& stored, int orientation, Allocator& memory);

/// The unsigned number in the first `size` bytes, of which there must be that many.
inline size_t read_unsigned(std::string_view bytes, size_t size, bool big_endian = true) {
  size_t number = 0;
  for (size_t i = 0; i < size; ++i) {
    number = number << 8 | static_cast<uint8_t>(bytes[big_endian ? i : size - 1 - i]);
  }
  return number;
}

}  // namespace troupe
