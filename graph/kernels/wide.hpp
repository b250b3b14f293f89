// Kernels for any numeric type are built for four, and the others convert through those.
#pragma once

#include <cmath>
#include <type_traits>

#include "memory/allocator.hpp"

namespace troupe {

inline bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

/// `convert`, made fast for the common types.
void cast(DType from, const void* source, DType to, void* target, int64_t count);

/// Copies the elements of `from` into `to`, which has as many, unless the two are one.
inline void convert(const Tensor& from, const Tensor& to) {
  if (from.data() == to.data()) return;
  cast(from.dtype(), from.data(), to.dtype(), to.data(), to.count());
}

/// `tensor` if it is of `dtype`, and otherwise unset room like it that is.
inline Tensor room_as(const Tensor& tensor, DType dtype, Allocator& memory) {
  return tensor.dtype() == dtype ? tensor : memory.tensor(dtype, tensor.shape(), tensor.layout());
}

/// `tensor` if it is of `dtype`, and otherwise a converted copy.
inline Tensor converted(const Tensor& tensor, DType dtype, Allocator& memory) {
  Tensor result = room_as(tensor, dtype, memory);
  convert(tensor, result);
  return result;
}

/// Calls `body` with a pointer to the elements of `in` as float, double, int64 or uint64.
template <class Body>
void with_elements(const Tensor& in, Allocator& memory, const Body& body) {
  const auto as = [&]<class T>(T) {
    const Tensor wide = converted(in, dtype_of<T>, memory);
    body(wide.data<const T>());
  };
  if (in.dtype() == DType::float64) return as(double{});
  if (is_floating(in.dtype())) return as(float{});
  if (in.dtype() == DType::uint64) return as(uint64_t{});
  as(int64_t{});
}

template <class T>
bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

/// The order that sorting uses: NaN comes after every number.
template <class T>
bool is_before(T a, T b) {
  return a < b || (is_nan(b) && !is_nan(a));
}

/// Arithmetic in which integers wrap.
template <class T, class Operation>
T wrapping(T a, T b, Operation operation) {
  using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(operation(static_cast<Ring>(a), static_cast<Ring>(b)));
}

}  // namespace troupe
