// Pooled lookups in an embedding table.
#pragma once

#include <cstdint>

#include "graph/kernels/workers.hpp"

namespace troupe {

enum class BagMode : uint8_t { sum, mean, max };

struct Lookup {
  BagMode mode;
  /// Rows [first_row, first_row + rows) of a table of `table_rows`. Other rows count for nothing.
  const float* table;
  int64_t first_row;
  int64_t rows;
  int64_t table_rows;
  int64_t width;
  /// Each is in [-table_rows, table_rows).
  const int64_t* ids;
  int64_t id_count;
  /// A factor for each id, or null.
  const float* weights;
  /// Bag `i` is the ids from `starts[i]` to `ends[i]`, read as Slice would. Without these two, each
  /// bag is `length` ids.
  const int64_t* starts;
  const int64_t* ends;
  int64_t length;
};

/// Writes a row of `out` for each of the bags in [first, last). An empty bag gives zeros.
void look_up(const Lookup& lookup, int64_t first, int64_t last, float* out, Workers& workers);

}  // namespace troupe
