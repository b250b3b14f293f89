#pragma once

#include <vector>

#include "graph/kernels/reduce.hpp"

namespace troupe {

/// How each position on an axis of an output is mixed from positions on that of an input.
struct Filter {
  /// The same for every position.
  int64_t taps = 0;
  /// `taps` for each position.
  std::vector<int64_t> sources;
  std::vector<float> weights;
};

/// Applies `filter` along the middle axis of `in`.
void resample(const Filter& filter, const float* in, AroundAxis axis, float* out, Workers& workers);

/// The weight of a sample at this distance, for Keys' cubic with the parameter `a`.
float cubic_weight(float distance, float a);

}  // namespace troupe
