#pragma once

#include <cstddef>

namespace troupe::limits {

/// Items of a sequence that SequenceMap works on at once.
inline constexpr size_t mapped_items = 64;
/// Times that the types of one subgraph may be inferred, as the loops around it settle theirs.
inline constexpr size_t subgraph_inferences = 4096;

}  // namespace troupe::limits
