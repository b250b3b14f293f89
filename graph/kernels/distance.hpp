#pragma once

#include "graph/kernels/workers.hpp"

namespace troupe {

/// out[i][j] = the sum over p of (x[i][p] - points[p][j])^2, for m by k `x` and k by n `points`.
/// A matrix product would be faster, but loses every digit where features are large.
void squared_distances(const float* x, const float* points, float* out, int64_t m, int64_t n,
                       int64_t k, Workers& workers);

}  // namespace troupe
