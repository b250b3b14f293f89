// A string tensor of encoded images, as the operators see it. A scalar is a batch of one.
#pragma once

#include <string_view>

#include "graph/inference.hpp"
#include "models/image/bitmap.hpp"

namespace troupe {

/// Checks that the first input holds images, and returns how many.
Dim image_count(const Inference& in);

/// A JPEG, PNG or PPM file whose header has been read and whose size is within the limits.
class EncodedImage {
 public:
  /// `file` must outlive this.
  explicit EncodedImage(std::string_view file);

  /// Once upright.
  [[nodiscard]] Extent extent() const;
  /// Upright and in RGB, with any alpha dropped.
  [[nodiscard]] Bitmap decode(Allocator& memory) const;

 private:
  std::string_view file_;
  void (*decoder_)(std::string_view, const Bitmap&);
  Extent stored_;
  int orientation_;
};

/// The time to decode and resize a small photograph, for `Workers`.
inline constexpr double image_ns = 1e6;

/// Calls `body` with the image in one row of `images`, and names the row in any error.
template <class Body>
auto with_image(const Tensor& images, int64_t row, const Body& body) {
  try {
    return body(EncodedImage(images.string_at(row)));
  } catch (const Error& error) {
    throw error.in_row(row);
  }
}

}  // namespace troupe
