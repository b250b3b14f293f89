#pragma once

#include <cstddef>

namespace troupe::limits {

/// How deep local functions may call one another, and what their bodies may come to in all.
inline constexpr size_t function_depth = 64;
inline constexpr size_t inlined_nodes = 500'000;
inline constexpr size_t inlined_bytes = size_t{1} << 30;
/// What the sparse tensors of a model may take once their zeros are written out.
inline constexpr size_t densified_bytes = size_t{1} << 31;

}  // namespace troupe::limits
