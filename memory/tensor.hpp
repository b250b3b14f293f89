#pragma once

#include <cstddef>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "memory/dtype.hpp"
#include "memory/shape.hpp"

namespace troupe {

/// The order of a tensor's elements in memory. Users only ever see `plain`.
enum class Layout : uint8_t {
  plain,          ///< Row-major.
  channels_last,  ///< Row-major after moving axis 1 to the end.
};

/// Buffers start on a cache line.
inline constexpr size_t buffer_alignment = 64;

/// The bytes that a numeric tensor takes. Throws if a size is negative or past the limit.
size_t byte_size(DType dtype, const Shape& shape);

/// A handle to an array. Copies share the elements. A tensor either keeps its memory alive or
/// borrows it, in which case the memory must outlive every copy.
///
/// A string tensor holds `count() + 1` int64 offsets followed by the bytes of all its strings.
class Tensor {
 public:
  Tensor() = default;
  /// Allocates a numeric tensor and leaves its elements unset.
  Tensor(DType dtype, const Shape& shape, Layout layout = Layout::plain);
  /// Wraps existing memory without copying it. With no `owner`, the memory is borrowed.
  Tensor(DType dtype, const Shape& shape, const void* data, std::shared_ptr<const void> owner,
         Layout layout = Layout::plain)
      : shape_(shape),
        data_(const_cast<void*>(data)),
        owner_(std::move(owner)),
        dtype_(dtype),
        layout_(layout) {}

  /// Borrows the elements of a vector, array or span. Troupe never writes to an input.
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range>
  static Tensor borrow(const Shape& shape, Range&& elements) {
    constexpr DType dtype = dtype_of<std::ranges::range_value_t<Range>>;
    check_count(dtype, shape, std::ranges::size(elements));
    return {dtype, shape, std::ranges::data(elements), nullptr};
  }

  /// Copies `elements`.
  template <class T>
  static Tensor of(const Shape& shape, const std::vector<T>& elements) {
    check_count(dtype_of<T>, shape, elements.size());
    Tensor tensor(dtype_of<T>, shape);
    std::ranges::copy(elements, tensor.data<T>());
    return tensor;
  }

  template <class T>
  static Tensor scalar(T element) {
    return of<T>({}, {element});
  }

  static Tensor strings(const Shape& shape, const std::vector<std::string>& elements);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Layout layout() const { return layout_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// The shape with its axes in memory order.
  [[nodiscard]] Shape stored_shape() const;
  /// The distance in elements between neighbours on each axis.
  [[nodiscard]] Shape strides() const;
  [[nodiscard]] size_t rank() const { return shape_.size(); }
  [[nodiscard]] int64_t count() const { return shape_.count(); }
  [[nodiscard]] size_t bytes() const;
  [[nodiscard]] const std::shared_ptr<const void>& owner() const { return owner_; }

  /// The first element, with no check of its type.
  template <class T = std::byte>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(data_);
  }

  /// The elements. Throws if they are not of type `T`.
  template <class T>
  [[nodiscard]] std::span<T> elements() const {
    check_dtype(dtype_of<std::remove_const_t<T>>);
    return {data<T>(), static_cast<size_t>(count())};
  }

  /// A copy of the elements, converted to `T`.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const {
    std::vector<T> result(static_cast<size_t>(count()));
    convert(dtype_, data_, dtype_of<T>, result.data(), result.size());
    return result;
  }

  /// The only element, converted to `T`. Throws if there is not exactly one.
  template <class T>
  [[nodiscard]] T item() const {
    check_count(dtype_, shape_, 1);
    T result{};
    convert(dtype_, data_, dtype_of<T>, &result, 1);
    return result;
  }

  [[nodiscard]] std::string_view string_at(int64_t index) const;

  /// The same elements under another shape of equal count.
  [[nodiscard]] Tensor reshaped(const Shape& shape) const { return viewed(shape, layout_); }
  [[nodiscard]] Tensor viewed(const Shape& shape, Layout layout) const {
    return {dtype_, shape, data_, owner_, layout};
  }

  /// A copy on the heap.
  [[nodiscard]] Tensor clone() const;
  /// The elements as `dtype`: this tensor if it has that type, and otherwise a copy on the heap.
  [[nodiscard]] Tensor as(DType dtype) const;

 private:
  static void check_count(DType dtype, const Shape& shape, size_t count);
  void check_dtype(DType dtype) const;

  Shape shape_;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  DType dtype_ = DType::undefined;
  Layout layout_ = Layout::plain;
};

/// "float32[2,3]".
std::string describe(const Tensor& tensor);

/// `shape` with its axes in the memory order of `layout`.
Shape stored_shape(Shape shape, Layout layout);

/// Aligned, unset bytes on the heap.
std::shared_ptr<std::byte> allocate_bytes(size_t bytes);

}  // namespace troupe
