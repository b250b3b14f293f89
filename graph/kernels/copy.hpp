// Data movement. It depends on element sizes, never on element types.
#pragma once

#include <cstring>
#include <functional>

#include "graph/kernels/workers.hpp"
#include "memory/tensor.hpp"

namespace troupe {

/// Elements of a tensor: where the first is, and the distance between neighbours on each axis.
struct Strided {
  const Tensor& tensor;
  Shape strides;
  int64_t offset = 0;
};

/// Calls `body(size)`, where `size` is a compile-time constant if it is that of a number, so that
/// `memcpy` of that many bytes is one move.
template <class Body>
void with_size(size_t bytes, const Body& body) {
  switch (bytes) {
    case 1: return body(std::integral_constant<size_t, 1>{});
    case 4: return body(std::integral_constant<size_t, 4>{});
    case 8: return body(std::integral_constant<size_t, 8>{});
    default: return body(bytes);
  }
}

/// Copies item `j` of `from` to item `i` of `to`, where items take `size` bytes.
template <class Size>
void copy_item(void* to, int64_t i, const void* from, int64_t j, Size size) {
  const auto step = static_cast<int64_t>(size_t{size});
  std::memcpy(static_cast<std::byte*>(to) + i * step,
              static_cast<const std::byte*>(from) + j * step, size);
}

/// Copies an index space of `sizes`. Source strides may be zero or negative.
void copy_strided(const Shape& sizes, const Strided& from, const Strided& to, Workers& workers);

/// Fills `to`, in either layout, from elements whose strides are given for its logical axes.
void copy_out(const Strided& from, const Tensor& to, Workers& workers);

/// Fills `to` with `from` broadcast to its shape.
void expand(const Tensor& from, const Tensor& to, Workers& workers);

/// Fills `to`, in row-major order, with `from` with its axes in `order`.
void permute(const Tensor& from, std::span<const int64_t> order, const Tensor& to,
             Workers& workers);

/// Copies between two layouts of one shape.
void relayout(const Tensor& from, const Tensor& to, Workers& workers);

/// Fills `to`, taking index `i` of each axis from index `source(axis, i)` of `from`. Where any of
/// those is negative, it takes the element at `fill`. The two have one layout.
void remap(const Tensor& from, const Tensor& to, const void* fill, Workers& workers,
           const std::function<int64_t(size_t, int64_t)>& source);

/// to[i * to_stride + j] = from[j * from_stride + i], for i below `rows` and j below `columns`.
void transpose_floats(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                      int64_t rows, int64_t columns);

}  // namespace troupe
