// The sizes and offsets that Python's libraries compute. `nearbyint` is Python's `round`.
#include <algorithm>
#include <cmath>

#include "models/image/settings.hpp"

namespace troupe {
namespace {

constexpr double real(int64_t number) { return static_cast<double>(number); }

int64_t rounded_side(double length) {
  return std::max<int64_t>(1, static_cast<int64_t>(std::nearbyint(length)));
}

Extent fit_within(Extent image, Extent bounds) {
  const double gain =
      std::min(real(bounds.height) / real(image.height), real(bounds.width) / real(image.width));
  return {rounded_side(real(image.height) * gain), rounded_side(real(image.width) * gain)};
}

/// As in DETR, `longest` lowers the shorter side, and rounding can leave the longer one past it.
Extent fit_shorter_side(Extent image, int64_t side, std::optional<int64_t> longest) {
  const auto [shorter, longer] = std::minmax(image.height, image.width);
  if (longest && real(longer) / real(shorter) * real(side) > real(*longest)) {
    side = rounded_side(real(*longest * shorter) / real(longer));
  }
  const int64_t other = side * longer / shorter;
  return image.width < image.height ? Extent{other, side} : Extent{side, other};
}

Extent resized_extent(const ImageSettings& settings, Extent image) {
  if (settings.size) return settings.letterbox ? fit_within(image, *settings.size) : *settings.size;
  if (settings.shortest) return fit_shorter_side(image, *settings.shortest, settings.longest);
  if (settings.longest) return fit_within(image, {*settings.longest, *settings.longest});
  return image;
}

/// Where a side of `length` starts when it is centred on the canvas.
int64_t centred(int64_t length, int64_t canvas, bool crop_rounds_down) {
  const double margin = real(length - canvas) / 2;
  if (crop_rounds_down) return -static_cast<int64_t>(std::floor(margin));
  return -static_cast<int64_t>(margin < 0 ? std::ceil(margin) : std::nearbyint(margin));
}

}  // namespace

Placement ImageSettings::place(Extent image) const {
  const Extent resized = resized_extent(*this, image);
  check_extent(resized, "the resized image");
  const Extent canvas = fixed_extent().value_or(resized);
  const bool down = crop && crop_rounds_down;
  return {{centred(resized.height, canvas.height, down), centred(resized.width, canvas.width, down),
           resized},
          canvas};
}

}  // namespace troupe
