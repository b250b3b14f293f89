// The passes over a row of logits. Log-probabilities are never stored for a member: it finds what
// to subtract, and the combination subtracts it.
#pragma once

#include <span>
#include <vector>

#include "models/generate/beam.hpp"

namespace troupe::generate {

/// log_softmax(x) = (x - largest) - log_sum.
struct Normalizer {
  float largest;
  float log_sum;
};

/// Trailing logits of minus infinity change nothing, not even the rounding.
Normalizer normalizer_of(const float* logits, int64_t n);

struct MemberRow {
  const float* logits;
  Normalizer normalizer;
  /// Above 0. Those of all members sum to 1.
  float weight;
};

/// Writes the ensemble's `n` scores, with `reward` added to each.
void combine_scores(std::span<const MemberRow> members, GenerateOptions::Combine how, float reward,
                    int64_t n, float* scores);

/// Up to `k` of the highest scores, highest first and then by position, with their positions as
/// tokens. Minus infinity is never among them.
std::vector<Candidate> best_scores(const float* scores, int64_t n, size_t k);

}  // namespace troupe::generate
