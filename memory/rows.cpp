#include "memory/rows.hpp"

#include <numeric>

#include "memory/check.hpp"

namespace troupe {

Shape with_rows(Shape shape, int64_t rows) {
  if (shape.empty()) fail("a scalar has no rows");
  shape[0] = rows;
  return shape;
}

Tensor gather_rows(const Tensor& like, std::span<const Row> rows, Allocator& memory) {
  const Shape shape = with_rows(like.shape(), std::ssize(rows));
  for (const Tensor* checked = &like; const Row& row : rows) {
    if (std::exchange(checked, row.batch) == row.batch) continue;
    if (row.batch->dtype() != like.dtype() || with_rows(row.batch->shape(), shape[0]) != shape) {
      fail("the rows of {} and {} do not fit together", describe(like), describe(*row.batch));
    }
  }
  const int64_t width = shape.count(1);
  if (like.dtype() == DType::string) {
    std::vector<std::string_view> strings;
    for (const auto& [batch, index] : rows) {
      for (int64_t i = 0; i < width; ++i) strings.push_back(batch->string_at(index * width + i));
    }
    return memory.strings(shape, strings);
  }
  Tensor result = memory.tensor(like.dtype(), shape);
  const int64_t bytes = width * static_cast<int64_t>(size_of(like.dtype()));
  for (std::byte* next = result.data(); const auto& [batch, index] : rows) {
    next = std::copy_n(batch->data() + index * bytes, bytes, next);
  }
  return result;
}

Tensor take_rows(const Tensor& batch, std::span<const int64_t> indices, Allocator& memory) {
  std::vector<Row> rows;
  rows.reserve(indices.size());
  for (const int64_t index : indices) rows.push_back({&batch, index});
  return gather_rows(batch, rows, memory);
}

Tensor join_rows(std::span<const Tensor> batches, Allocator& memory) {
  std::vector<Row> rows;
  for (const Tensor& batch : batches) {
    with_rows(batch.shape(), 0);
    for (int64_t i = 0; i < batch.shape()[0]; ++i) rows.push_back({&batch, i});
  }
  return gather_rows(rows.empty() ? batches[0] : *rows[0].batch, rows, memory);
}

Tensor slice_rows(const Tensor& batch, int64_t first, int64_t count) {
  const Shape shape = with_rows(batch.shape(), count);
  if (batch.dtype() != DType::string) {
    const size_t skipped = byte_size(batch.dtype(), with_rows(shape, first));
    return {batch.dtype(), shape, batch.data() + skipped, batch.owner()};
  }
  if (count == batch.shape()[0]) return batch;
  std::vector<int64_t> indices(static_cast<size_t>(count));
  std::iota(indices.begin(), indices.end(), first);
  Allocator heap;
  return take_rows(batch, indices, heap);
}

}  // namespace troupe
