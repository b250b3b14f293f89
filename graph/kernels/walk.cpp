#include "graph/kernels/walk.hpp"

namespace troupe {

Shape broadcast_strides(const Shape& shape, size_t rank) {
  const Shape dense = strides_of(shape);
  Shape strides;
  for (size_t axis = shape.size(); axis < rank; ++axis) strides.push_back(0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(shape[axis] == 1 ? 0 : dense[axis]);
  }
  return strides;
}

Walk::Walk(const Shape& sizes, std::span<const Shape> strides)
    : operands_(strides.size()), count_(sizes.count()) {
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (sizes[axis] == 1) continue;
    bool merges = rank_ != 0;
    for (size_t i = 0; merges && i < operands_; ++i) {
      merges = strides[i][axis] == strides_[rank_ - 1][i] * sizes_[rank_ - 1];
    }
    if (merges) {
      sizes_[rank_ - 1] *= sizes[axis];
      continue;
    }
    for (size_t i = 0; i < operands_; ++i) strides_[rank_][i] = strides[i][axis];
    sizes_[rank_++] = sizes[axis];
  }
}

Walk::Offsets Walk::offsets_at(int64_t index) const {
  Offsets offsets{};
  for (size_t axis = 0; axis < rank_ && index != 0; ++axis) {
    const int64_t outer = index < sizes_[axis] ? 0 : index / sizes_[axis];
    const int64_t position = index - outer * sizes_[axis];
    index = outer;
    for (size_t i = 0; i < operands_; ++i) offsets[i] += position * strides_[axis][i];
  }
  return offsets;
}

}  // namespace troupe
