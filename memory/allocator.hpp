#pragma once

#include <memory>
#include <optional>
#include <span>

#include "memory/tensor.hpp"

namespace troupe {

/// Where tensors whose size depends on data come from. This base uses the heap, for work done at
/// compile time; during a run it is the run's `Lease`.
class Allocator {
 public:
  Allocator() = default;
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  virtual ~Allocator() = default;

  virtual std::shared_ptr<std::byte> allocate(size_t bytes) { return allocate_bytes(bytes); }

  Tensor tensor(DType dtype, const Shape& shape, Layout layout = Layout::plain);
  Tensor strings(const Shape& shape, std::span<const std::string_view> elements);

  /// A tensor of `shape` that starts with the bytes of `head`, the rest being unset. It reserves
  /// spare capacity, so that extending the result again shares its bytes and copies nothing.
  Tensor extend(const Tensor& head, const Shape& shape);
};

}  // namespace troupe
