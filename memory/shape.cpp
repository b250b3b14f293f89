#include "memory/shape.hpp"

#include "memory/check.hpp"

namespace troupe {

Shape::Shape(std::span<const int64_t> sizes) {
  for (const int64_t size : sizes) push_back(size);
}

void Shape::push_back(int64_t size) {
  if (rank_ == limits::rank) unsupported("a tensor may have at most {} axes", limits::rank);
  sizes_[rank_++] = size;
}

std::string to_string(const Shape& shape) { return format_list(shape); }

Shape strides_of(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

}  // namespace troupe
