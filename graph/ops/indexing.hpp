// How a tensor of indices names parts of another, for the operators that gather and scatter.
#pragma once

#include "graph/operator.hpp"

namespace troupe {

/// Parts of a tensor that are all `elements` long: part `i` is the `positions[i]`th of that length.
struct Parts {
  Tensor positions;
  int64_t elements;
};

/// As GatherElements has it. The rule checks inputs 0 and 1, and says whether rows stay apart.
void check_element_indices(Inference& in, int64_t axis);
Parts indexed_elements(const Invocation& call, int64_t axis);

/// As GatherND has it. The rule checks inputs 0 and 1, and gives the dimensions of what is named.
Dims check_slice_indices(const Inference& in, int64_t batch_axes);
Parts indexed_slices(const Invocation& call, int64_t batch_axes);

}  // namespace troupe
