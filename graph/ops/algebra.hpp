#pragma once

#include "graph/operator.hpp"

namespace troupe {

/// MatMul for the element types that float32 cannot stand in for.
std::shared_ptr<const Op> make_wide_matmul();

}  // namespace troupe
