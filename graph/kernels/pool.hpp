#pragma once

#include "graph/kernels/geometry.hpp"
#include "graph/kernels/workers.hpp"

namespace troupe {

enum class Pooling : uint8_t { max, average, average_with_padding };

/// Pools channels-last float32 images.
void pool(Pooling pooling, const Geometry& geometry, const float* in, float* out, Workers& workers);

}  // namespace troupe
