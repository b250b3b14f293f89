// Kernels that work along the middle axis of an [outer, length, inner] tensor of any numeric type.
#pragma once

#include "graph/kernels/workers.hpp"
#include "memory/allocator.hpp"

namespace troupe {

enum class Reduction : uint8_t { sum, mean, product, max, min };

struct AroundAxis {
  int64_t outer;
  int64_t length;
  int64_t inner;

  /// With the axes in [first, last) taken as one.
  static AroundAxis of(const Shape& shape, size_t first, size_t last) {
    return {shape.count(0, first), shape.count(first, last), shape.count(last)};
  }
};

/// A NaN is both the largest and the smallest element.
void reduce(Reduction reduction, const Tensor& in, AroundAxis axis, const Tensor& out,
            Workers& workers, Allocator& memory);

/// The same for float32, and for any reduction but a product.
void reduce_floats(Reduction reduction, const float* in, AroundAxis axis, float* out,
                   Workers& workers);
/// The position of the first largest or smallest element of a row that is not empty.
int64_t first_extreme(bool largest, const float* row, int64_t length);

/// Writes the int64 position of the largest or smallest element: the first of equals, or the last.
void arg_extreme(bool largest, bool last, const Tensor& in, AroundAxis axis, const Tensor& out,
                 Workers& workers, Allocator& memory);

void cumulative_sum(bool exclusive, bool reverse, const Tensor& in, AroundAxis axis,
                    const Tensor& out, Allocator& memory);

}  // namespace troupe
