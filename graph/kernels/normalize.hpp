// Kernels that rescale each row of a float32 matrix by its own statistics. `out` may be `in`.
#pragma once

#include <cstdint>

namespace troupe {

/// Rows are `stride` apart, in `in` and in `out`.
void softmax_rows(const float* in, float* out, int64_t rows, int64_t columns, int64_t stride,
                  bool logarithm);

struct LayerNormParameters {
  /// One for each column. Either may be null.
  const float* scale;
  const float* bias;
  float epsilon;
  /// False for RMS normalisation, which leaves the mean in.
  bool centered;
};

void layer_norm_rows(const float* in, float* out, int64_t rows, int64_t columns,
                     const LayerNormParameters& parameters);

}  // namespace troupe
