#pragma once

#include <span>

#include "graph/kernels/vector_code.hpp"
#include "graph/kernels/workers.hpp"
#include "memory/tensor.hpp"

namespace troupe {

/// Fills `out` with `formula` of the inputs, broadcast to its shape. `code` is the formula's vector
/// form, if it has one, and serves when everything is float32. Otherwise it is computed in bytes,
/// float, double, int64 or uint64. An input has `out`'s layout, or a shape for which layout makes
/// no difference, and `out` may be an input of its own size.
void elementwise(const Formula& formula, const VectorCode* code,
                 std::span<const Tensor* const> inputs, const Tensor& out, Workers& workers);

}  // namespace troupe
