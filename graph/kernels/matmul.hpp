#pragma once

#include "graph/kernels/workers.hpp"
#include "memory/tensor.hpp"

namespace troupe {

/// NumPy's matmul on float32 tensors, for a right operand that was not packed ahead of time.
void matmul(const Tensor& a, const Tensor& b, const Tensor& out, Workers& workers);

}  // namespace troupe
