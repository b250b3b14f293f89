#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "memory/shape.hpp"

namespace troupe {

/// The strides with which a row-major `shape` is read when it is broadcast to `rank` axes.
Shape broadcast_strides(const Shape& shape, size_t rank);

/// Visits an index space in row-major order on behalf of several strided operands. Axes that are
/// contiguous in all of them are merged, so that the innermost runs are as long as they can be.
class Walk {
 public:
  static constexpr size_t max_operands = 16;
  using Offsets = std::array<int64_t, max_operands>;

  Walk(const Shape& sizes, std::span<const Shape> strides);

  [[nodiscard]] int64_t count() const { return count_; }
  /// Axis 0 is the innermost. Axes past the last have size 1.
  [[nodiscard]] int64_t size(size_t axis) const { return axis < rank_ ? sizes_[axis] : 1; }
  [[nodiscard]] int64_t stride(size_t axis, size_t operand) const {
    return axis < rank_ ? strides_[axis][operand] : 0;
  }

  /// Each operand's offset at the element with this row-major index.
  [[nodiscard]] Offsets offsets_at(int64_t index) const;

  /// Calls `run(offsets, index, n)` for each run of `n` elements on axis 0 within [first, last).
  template <class Run>
  void for_runs(int64_t first, int64_t last, const Run& run) const {
    Offsets offsets = offsets_at(first);
    int64_t column = first == 0 ? 0 : first % size(0);
    int64_t row = first == 0 ? 0 : first / size(0) % size(1);
    while (first < last) {
      const int64_t n = std::min(size(0) - column, last - first);
      run(offsets, first, n);
      first += n;
      if (first == last) return;
      if (++row == size(1)) {
        row = 0;
        offsets = offsets_at(first);
      } else {
        for (size_t i = 0; i < operands_; ++i) offsets[i] += stride(1, i) - column * stride(0, i);
      }
      column = 0;
    }
  }

 private:
  size_t operands_;
  size_t rank_ = 0;
  int64_t count_;
  std::array<int64_t, limits::rank> sizes_;
  std::array<Offsets, limits::rank> strides_;
};

}  // namespace troupe
