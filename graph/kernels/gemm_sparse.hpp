// The kernel of `gemm` for a left operand that is mostly zeros, as after a Relu.
#pragma once

#include "graph/kernels/gemm.hpp"

namespace troupe {

/// Computes the first columns of a product if skipping zeros would be faster, and returns how many.
int64_t sparse_gemm(const Gemm& product);

/// Whether these weights allow it.
bool all_finite(const float* weights, int64_t count);

}  // namespace troupe
