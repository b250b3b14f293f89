#pragma once

#include "graph/constant.hpp"

namespace troupe {

/// A float32 matrix, or its transpose, as `pack_exactly` packs it. Only reading it shows whether it
/// fits in 16 bits, so until then its element type is undefined and its size is an estimate.
Constant packed_constant(const Constant& matrix, bool transposed);

}  // namespace troupe
