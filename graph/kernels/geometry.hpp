#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace troupe {

/// How a window slides over a batch of images. There are always three spatial axes, depth, height
/// and width, and unused leading ones have size 1.
struct Geometry {
  struct Axis {
    int64_t in = 1;
    int64_t out = 1;
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad_before = 0;
    int64_t pad_after = 0;

    /// Where the window for output `position` starts, which may be in the padding.
    [[nodiscard]] int64_t start(int64_t position) const { return position * stride - pad_before; }
    /// How many taps of a window that starts at `from` lie before `end`.
    [[nodiscard]] int64_t taps_before(int64_t from, int64_t end) const {
      const int64_t taps = dilation == 1 ? end - from : (end - from + dilation - 1) / dilation;
      return std::clamp<int64_t>(taps, 0, kernel);
    }
  };

  /// One output pixel, which steps through the batch in row-major order.
  struct Cursor {
    int64_t image;
    std::array<int64_t, 3> position;
  };

  int64_t batch = 1;
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  std::array<Axis, 3> axes;

  [[nodiscard]] int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  [[nodiscard]] int64_t out_pixels() const {
    return batch * axes[0].out * axes[1].out * axes[2].out;
  }

  [[nodiscard]] Cursor cursor_at(int64_t pixel) const {
    Cursor cursor{};
    for (size_t axis = 3; axis-- > 0; pixel /= axes[axis].out) {
      cursor.position[axis] = pixel % axes[axis].out;
    }
    cursor.image = pixel;
    return cursor;
  }

  void advance(Cursor& cursor) const {
    for (size_t axis = 3; axis-- > 0; cursor.position[axis] = 0) {
      if (++cursor.position[axis] < axes[axis].out) return;
    }
    ++cursor.image;
  }

  /// Calls `visit(tap, pixel, n)` for each row of the window that meets the image: `n` taps from
  /// `tap` on read input pixels from `pixel` on, the width's dilation apart.
  template <class Visit>
  void for_window_rows(const Cursor& cursor, const Visit& visit) const {
    const auto& [depth, height, width] = axes;
    const int64_t z = depth.start(cursor.position[0]);
    const int64_t y = height.start(cursor.position[1]);
    const int64_t x = width.start(cursor.position[2]);
    const int64_t first = width.taps_before(x, 0);
    const int64_t n = width.taps_before(x, width.in) - first;
    if (n <= 0) return;
    const int64_t last_i = depth.taps_before(z, depth.in);
    const int64_t last_j = height.taps_before(y, height.in);
    for (int64_t i = depth.taps_before(z, 0); i < last_i; ++i) {
      const int64_t plane = (cursor.image * depth.in + z + i * depth.dilation) * height.in;
      for (int64_t j = height.taps_before(y, 0); j < last_j; ++j) {
        visit((i * height.kernel + j) * width.kernel + first,
              (plane + y + j * height.dilation) * width.in + x + first * width.dilation, n);
      }
    }
  }
};

}  // namespace troupe
