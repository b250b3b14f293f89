#pragma once

#include "graph/operator.hpp"

namespace troupe {

/// ONNX's Cast, where either side may be strings.
Tensor cast_with_text(const Tensor& from, DType to, Allocator& memory);
/// The operator for a Cast to or from strings.
std::shared_ptr<const Op> make_text_cast(DType to);

/// Makes `op`, which copies or compares numbers, run on int64 codes in place of strings, as its
/// rule has asked in `inferred`. The empty string has the code 0.
std::shared_ptr<const Op> on_string_codes(std::shared_ptr<const Op> op, const Inference& inferred);

}  // namespace troupe
