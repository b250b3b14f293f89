// Batches: tensors of any element type whose first axis is a list of rows.
#pragma once

#include <span>

#include "memory/allocator.hpp"

namespace troupe {

/// One row of a batch.
struct Row {
  const Tensor* batch;
  int64_t index;
};

/// `shape` with a first axis of `rows` in place of its own. Throws if it has none.
Shape with_rows(Shape shape, int64_t rows);

/// Copies `rows` into a new batch. Throws unless each has the type and shape of a row of `like`.
Tensor gather_rows(const Tensor& like, std::span<const Row> rows, Allocator& memory);
Tensor take_rows(const Tensor& batch, std::span<const int64_t> indices, Allocator& memory);
/// Puts one or more batches end to end.
Tensor join_rows(std::span<const Tensor> batches, Allocator& memory);

/// `count` rows from `first` on. Numbers are shared with `batch`, and strings are copied.
Tensor slice_rows(const Tensor& batch, int64_t first, int64_t count);

}  // namespace troupe
