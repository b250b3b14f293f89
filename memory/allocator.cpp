#include "memory/allocator.hpp"

#include <algorithm>
#include <atomic>

#include "memory/check.hpp"

namespace troupe {
namespace {

/// The deleter of a block with spare capacity, where `std::get_deleter` finds its state.
struct Growable {
  std::shared_ptr<std::byte> block;
  size_t capacity;
  /// The longest tensor in the block. Only that one may grow, so no reader's bytes ever change.
  alignas(std::atomic_ref<size_t>::required_alignment) size_t used;

  void operator()(const void* /*data*/) { block.reset(); }
};

}  // namespace

Tensor Allocator::tensor(DType dtype, const Shape& shape, Layout layout) {
  auto block = allocate(byte_size(dtype, shape));
  const std::byte* data = block.get();
  return {dtype, shape, data, std::move(block), layout};
}

Tensor Allocator::strings(const Shape& shape, std::span<const std::string_view> elements) {
  const size_t table = (elements.size() + 1) * sizeof(int64_t);
  size_t total = table;
  for (const auto& element : elements) total += element.size();
  const auto block = allocate(total);
  Tensor tensor(DType::string, shape, block.get(), block);
  auto* offset = tensor.data<int64_t>();
  *offset = 0;
  for (const auto& element : elements) {
    std::ranges::copy(element, tensor.data<char>() + table + *offset);
    offset[1] = *offset + std::ssize(element);
    ++offset;
  }
  return tensor;
}

Tensor Allocator::extend(const Tensor& head, const Shape& shape) {
  const size_t bytes = byte_size(head.dtype(), shape);
  auto* growable = std::get_deleter<Growable>(head.owner());
  if (size_t used = head.bytes();
      growable != nullptr && head.data() == growable->block.get() && bytes <= growable->capacity &&
      std::atomic_ref(growable->used).compare_exchange_strong(used, bytes)) {
    return head.reshaped(shape);
  }
  // The first extension is exact, as most are the only one.
  const size_t capacity = growable != nullptr ? bytes + bytes / 2 : bytes;
  auto block = allocate(capacity);
  std::byte* data = block.get();
  std::copy_n(head.data(), head.bytes(), data);
  std::shared_ptr<const void> owner(data, Growable{std::move(block), capacity, bytes});
  return {head.dtype(), shape, data, std::move(owner), head.layout()};
}

}  // namespace troupe
