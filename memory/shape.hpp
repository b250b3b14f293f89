#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "memory/limits.hpp"

namespace troupe {

/// The sizes of a tensor's axes, outermost first. It never allocates.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const int64_t> sizes);

  [[nodiscard]] size_t size() const { return rank_; }
  [[nodiscard]] bool empty() const { return rank_ == 0; }
  int64_t operator[](size_t axis) const { return sizes_[axis]; }
  int64_t& operator[](size_t axis) { return sizes_[axis]; }
  [[nodiscard]] int64_t back() const { return sizes_[rank_ - 1]; }
  [[nodiscard]] const int64_t* begin() const { return sizes_.data(); }
  [[nodiscard]] const int64_t* end() const { return sizes_.data() + rank_; }
  void push_back(int64_t size);

  /// The product of the sizes of the axes in [first, last).
  [[nodiscard]] int64_t count(size_t first = 0, size_t last = limits::rank) const {
    int64_t product = 1;
    for (size_t axis = first; axis < std::min(last, rank_); ++axis) product *= sizes_[axis];
    return product;
  }

  friend bool operator==(const Shape& a, const Shape& b) { return std::ranges::equal(a, b); }

 private:
  std::array<int64_t, limits::rank> sizes_{};
  size_t rank_ = 0;
};

/// "[2,3]".
std::string to_string(const Shape& shape);

/// The distance in elements between neighbours on each axis of a row-major tensor.
Shape strides_of(const Shape& shape);

}  // namespace troupe
