#pragma once

#include "graph/kernels/attention.hpp"

namespace troupe {

/// Attention of one query for each row, over entries of a cache that rows may share. An entry is
/// the keys, or the values, of all heads at one position.
struct CachedAttentionProblem {
  int64_t rows;
  int64_t heads;
  int64_t depth;
  int64_t value_depth;
  const float* q;  ///< rows by heads by depth.
  const float* keys;
  const float* values;
  /// rows by positions: the entry that a row sees at each position, or -1 for none.
  const int32_t* places;
  int64_t positions;
  /// Optional: an entry for each row, which it sees at one more position.
  const float* new_keys;
  const float* new_values;
  float* out;  ///< rows by heads by value_depth.
  // As in `AttentionProblem`.
  float scale;
  Heads<const uint8_t> mask;
  bool mask_when;
  float fill;
  Heads<const float> bias;
};

/// Empty positions take no part in any sum, so padding does not even change a row's rounding.
void cached_attention(const CachedAttentionProblem& problem, Workers& workers);

}  // namespace troupe
