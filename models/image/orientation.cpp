#include "models/image/orientation.hpp"

#include <algorithm>

namespace troupe {
namespace {

bool swaps_axes(int orientation) { return orientation >= 5; }

}  // namespace

int exif_orientation(std::string_view exif) {
  constexpr size_t orientation_tag = 0x112;
  constexpr size_t short_type = 3;
  constexpr size_t long_type = 4;
  constexpr size_t entry_bytes = 12;

  if (exif.starts_with(exif_prefix)) exif.remove_prefix(exif_prefix.size());
  const bool big_endian = exif.starts_with("MM");
  if (!big_endian && !exif.starts_with("II")) return 1;
  const auto number = [&](size_t at, size_t size) {
    return at + size <= exif.size() ? read_unsigned(exif.substr(at), size, big_endian) : 0;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0, entries = number(directory, 2); i < entries; ++i) {
    const size_t entry = directory + 2 + i * entry_bytes;
    if (number(entry, 2) != orientation_tag) continue;
    const size_t type = number(entry + 2, 2);
    if (type != short_type && type != long_type) break;
    const size_t code = number(entry + 8, type == short_type ? 2 : 4);
    if (code >= 1 && code <= 8) return static_cast<int>(code);
  }
  return 1;
}

Extent upright(Extent stored, int orientation) {
  return swaps_axes(orientation) ? Extent{stored.width, stored.height} : stored;
}

Bitmap upright(const Bitmap& stored, int orientation, Allocator& memory) {
  if (orientation == 1) return stored;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const Pixel* corner = stored.row(from_bottom ? stored.height() - 1 : 0).data() +
                        (from_right ? stored.width() - 1 : 0);
  int64_t across = from_right ? -1 : 1;
  int64_t down = from_bottom ? -stored.stride() : stored.stride();
  if (swaps_axes(orientation)) std::swap(across, down);

  Bitmap result(upright(stored.extent(), orientation), memory);
  // Bands of columns keep the source lines of a transposition in the cache.
  const int64_t band = swaps_axes(orientation) ? 64 : result.width();
  for (int64_t left = 0; left < result.width(); left += band) {
    const int64_t right = std::min(left + band, result.width());
    for (int64_t y = 0; y < result.height(); ++y) {
      Pixel* out = result.row(y).data();
      for (int64_t x = left; x < right; ++x) out[x] = corner[y * down + x * across];
    }
  }
  return result;
}

}  // namespace troupe
