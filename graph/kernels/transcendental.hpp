#pragma once

#include <cstdint>

#include "graph/kernels/formula.hpp"

namespace troupe {

constexpr bool is_transcendental(Primitive primitive) {
  return primitive >= Primitive::exp && primitive <= Primitive::cos;
}

/// Applies such a function to `count` floats. `to` may be `from`.
void transcendental(Primitive primitive, const float* from, float* to, int64_t count);

}  // namespace troupe
