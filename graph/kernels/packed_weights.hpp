// Constant matrices, packed for `gemm` in the fewest bits that hold them exactly.
//
// Many models were trained in 16 bits and only saved in 32. A product with few rows takes as long
// as reading its weights, so keeping those in 16 bits halves its time and changes no result.
#pragma once

#include "graph/kernels/gemm.hpp"
#include "memory/tensor.hpp"

namespace troupe {

/// The k by n matrix `b` as bfloat16, float16 or float32, for `Gemm::packed_b` and `Gemm::b_type`.
Tensor pack_exactly(const Matrix& b, int64_t k, int64_t n);

/// Whether a matrix of `n` columns that is exact in 16 bits is kept so by every instruction set.
constexpr bool always_packs_narrow(int64_t n) { return n % 64 == 0 || n > 512; }

/// Copies one column of such a matrix to `k` floats.
void unpack_column(const Tensor& packed, int64_t k, int64_t n, int64_t column, float* out);

}  // namespace troupe
