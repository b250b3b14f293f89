#pragma once

#include <array>
#include <cstdint>

#include "graph/kernels/workers.hpp"

namespace troupe {

/// A [batch, head, row, column] array of any strides. A stride of 0 broadcasts.
template <class T>
struct Heads {
  T* data = nullptr;
  std::array<int64_t, 4> strides{};

  [[nodiscard]] T* at(int64_t batch, int64_t head, int64_t row = 0) const {
    return data + batch * strides[0] + head * strides[1] + row * strides[2];
  }
};

/// out = softmax(where(masked, fill, scale * q k) + bias) v, for each batch and head.
struct AttentionProblem {
  int64_t batches;
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
  Heads<const float> q;  ///< queries by depth, with contiguous rows.
  Heads<const float> k;  ///< depth by keys.
  Heads<const float> v;  ///< keys by value_depth.
  Heads<float> out;      ///< queries by value_depth, with contiguous rows.
  float scale;
  /// Optional, queries by keys. A score is masked where its flag equals `mask_when`.
  Heads<const uint8_t> mask;
  bool mask_when;
  float fill;
  /// Optional, queries by keys.
  Heads<const float> bias;
  /// Optional, for each batch: only this many queries are computed, and the others give zeros.
  const int64_t* counts = nullptr;

  /// How many keys are left to a query once the hidden ones at the end are dropped. A key is hidden
  /// if it is filled or biased with -1e9 or less, unless they all are.
  [[nodiscard]] int64_t visible_keys(int64_t batch, int64_t head, int64_t query) const;
};

/// Scores exist only a few rows at a time, in scratch memory, and nothing is transposed. Hidden
/// keys at the end, which is what padding and causal masks make, are not read.
void attention(const AttentionProblem& problem, Workers& workers);

}  // namespace troupe
