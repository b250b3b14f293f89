#pragma once

#include "graph/inference.hpp"

namespace troupe {

/// The dimensions of NumPy's matmul of `a` and `b`. It checks them, and sets `in.multiply_adds`.
Dims product_dims(Inference& in, const Dims& a, const Dims& b);

}  // namespace troupe
