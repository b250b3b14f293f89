// The file formats behind decode.hpp. Each function takes a whole file that starts with its
// format's signature, and throws if what it reads is truncated, corrupt or too large.
#pragma once

#include <string_view>

#include "models/image/bitmap.hpp"

namespace troupe {

struct ImageHeader {
  /// As stored, before any rotation.
  Extent extent;
  /// EXIF's code, from 1 to 8.
  int orientation = 1;
};

// A decoder fills a bitmap of the extent that its header gave.

ImageHeader read_jpeg_header(std::string_view file);
void decode_jpeg(std::string_view file, const Bitmap& out);

ImageHeader read_png_header(std::string_view file);
void decode_png(std::string_view file, const Bitmap& out);

ImageHeader read_ppm_header(std::string_view file);
void decode_ppm(std::string_view file, const Bitmap& out);

size_t ppm_bytes(Extent extent);
/// `out` has room for `ppm_bytes`.
void encode_ppm(const Bitmap& image, char* out);

}  // namespace troupe
