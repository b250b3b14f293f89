#pragma once

#include <cstdint>

#include "models/image/bitmap.hpp"

namespace troupe {

/// Numbered as in Pillow, and so as in a preprocessor_config.json.
enum class Resample : uint8_t { nearest, lanczos, bilinear, bicubic, box, hamming };

/// The `window` of `image` resized to `extent`, equal in every byte to Pillow's result. Only the
/// window is computed. The result may share pixels with `image`.
Bitmap resize(const Bitmap& image, Extent extent, const Cutout& window, Resample resample,
              Allocator& memory);

}  // namespace troupe
