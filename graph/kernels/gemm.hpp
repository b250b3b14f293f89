// The float32 matrix product under MatMul, Conv and attention.
//
// The right operand is packed into panels a few vectors wide, each stored row by row. The packing
// depends on the instruction set and on nothing else, so one copy serves every shape. Weights may
// be held in 16 bits where that loses nothing: see packed_weights.hpp.
#pragma once

#include <cstdint>
#include <span>

#include "graph/kernels/finish.hpp"
#include "graph/kernels/workers.hpp"
#include "memory/dtype.hpp"

namespace troupe {

/// A float32 matrix of any strides.
struct Matrix {
  const float* data;
  int64_t row_stride;
  int64_t column_stride = 1;
};

/// c = finish(a b), where a is m by k and b is k by n.
struct Gemm {
  struct Run {
    int64_t first;
    int64_t rows;
  };

  int64_t m;
  int64_t n;
  int64_t k;
  const float* a;
  int64_t a_stride;
  const float* packed_b;
  float* c;
  int64_t c_stride;
  Finish finish;
  /// Weights that the worker will need next, to be fetched while it computes.
  const float* upcoming = nullptr;
  /// With a 16-bit type, `packed_b` holds two elements in each word.
  DType b_type = DType::float32;
  /// If there are any, only these rows are computed, and `m` is their number.
  std::span<const Run> runs;
  /// Whether to look for zeros in `a`, and skip them. If `b` is finite, no number changes.
  bool skips_zeros = false;

  /// The part of the product that gives these rows and columns. `column` starts a panel.
  [[nodiscard]] Gemm part(int64_t row, int64_t rows, int64_t column, int64_t columns) const;
};

int64_t panel_width();
/// The floats that a packed k by n matrix takes.
int64_t packed_size(int64_t k, int64_t n);
void pack_matrix(const Matrix& b, int64_t k, int64_t n, float* packed);

/// An estimate of the time on one core.
double gemm_ns(int64_t m, int64_t n, int64_t k);

/// How an m by n result is cut into tiles for the workers.
class GemmTiles {
 public:
  struct Tile {
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };

  /// A tile has at most `max_rows`, and `max_panels` unless that is 0.
  GemmTiles(int64_t m, int64_t n, int64_t max_rows, int64_t max_panels, int64_t wanted);

  [[nodiscard]] int64_t count() const { return row_parts_ * column_parts_; }
  [[nodiscard]] Tile operator[](int64_t index) const;

 private:
  int64_t m_;
  int64_t n_;
  int64_t row_parts_;
  int64_t column_parts_;
};

/// c = a b for a dense m by k `a` and a vector `b`, which needs no packing. On the calling thread.
void gemv(const float* a, const float* b, float* c, int64_t m, int64_t k);

/// On the calling thread.
void gemm(const Gemm& product);
void gemm(const Gemm& product, Workers& workers);

}  // namespace troupe
