#include "memory/tensor.hpp"

#include <algorithm>

#include "memory/allocator.hpp"
#include "memory/check.hpp"
#include "memory/pages.hpp"

namespace troupe {

size_t byte_size(DType dtype, const Shape& shape) {
  // Empty axes count as one here, so that no partial product of a valid shape can overflow.
  size_t bound = std::max<size_t>(size_of(dtype), 1);
  for (const int64_t size : shape) {
    if (size < 0) fail("the shape {} has a negative size", to_string(shape));
    if (__builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound) ||
        bound > limits::tensor_bytes) {
      fail("{}{} is past the limit of {} for one tensor", name_of(dtype), to_string(shape),
           format_bytes(limits::tensor_bytes));
    }
  }
  return static_cast<size_t>(shape.count()) * size_of(dtype);
}

std::shared_ptr<std::byte> allocate_bytes(size_t bytes) {
  // Aligning by hand keeps large blocks reusable: glibc's memalign splits and strands them.
  size_t space = bytes + buffer_alignment;
  const auto block = std::make_shared_for_overwrite<std::byte[]>(space);
  prefer_huge_pages(block.get(), bytes);
  void* start = block.get();
  return {block, static_cast<std::byte*>(std::align(buffer_alignment, bytes, start, space))};
}

Shape stored_shape(Shape shape, Layout layout) {
  if (layout == Layout::channels_last) {
    for (size_t axis = 1; axis + 1 < shape.size(); ++axis) std::swap(shape[axis], shape[axis + 1]);
  }
  return shape;
}

Tensor::Tensor(DType dtype, const Shape& shape, Layout layout)
    : shape_(shape), dtype_(dtype), layout_(layout) {
  if (size_of(dtype) == 0) fail("{} is not a numeric type", name_of(dtype));
  auto block = allocate_bytes(byte_size(dtype, shape));
  data_ = block.get();
  owner_ = std::move(block);
}

Tensor Tensor::strings(const Shape& shape, const std::vector<std::string>& elements) {
  check_count(DType::string, shape, elements.size());
  return Allocator().strings(shape,
                             std::vector<std::string_view>(elements.begin(), elements.end()));
}

Shape Tensor::stored_shape() const { return troupe::stored_shape(shape_, layout_); }

Shape Tensor::strides() const {
  Shape strides = strides_of(stored_shape());
  if (layout_ == Layout::channels_last) {
    for (size_t axis = rank(); axis-- > 2;) std::swap(strides[axis], strides[axis - 1]);
  }
  return strides;
}

size_t Tensor::bytes() const {
  const auto n = static_cast<size_t>(count());
  if (dtype_ != DType::string) return n * size_of(dtype_);
  return (n + 1) * sizeof(int64_t) + static_cast<size_t>(data<int64_t>()[n]);
}

std::string_view Tensor::string_at(int64_t index) const {
  check_dtype(DType::string);
  const int64_t* offsets = data<int64_t>();
  const char* text = data<char>() + (count() + 1) * int64_t{sizeof(int64_t)};
  return {text + offsets[index], text + offsets[index + 1]};
}

Tensor Tensor::clone() const {
  const auto block = allocate_bytes(bytes());
  std::copy_n(data(), bytes(), block.get());
  return {dtype_, shape_, block.get(), block, layout_};
}

Tensor Tensor::as(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result(dtype, shape_, layout_);
  convert(dtype_, data_, dtype, result.data_, static_cast<size_t>(count()));
  return result;
}

void Tensor::check_count(DType dtype, const Shape& shape, size_t count) {
  byte_size(dtype, shape);
  if (std::cmp_not_equal(shape.count(), count)) {
    fail("the shape {} has {} elements, not {}", to_string(shape), shape.count(), count);
  }
}

void Tensor::check_dtype(DType dtype) const {
  if (dtype != dtype_) fail("the tensor is {}, not {}", describe(*this), name_of(dtype));
}

std::string describe(const Tensor& tensor) {
  return std::string(name_of(tensor.dtype())) + to_string(tensor.shape());
}

}  // namespace troupe
