// A member's graphs, as the coordinator forks them. graph/ops/cached_attention.hpp explains piles
// and places.
#pragma once

#include "models/generate/member.hpp"
#include "models/generate/rules.hpp"

namespace troupe::generate {

/// The inputs of every step. A pile for each of the member's caches follows them and then, with a
/// shortlist, each row's columns and the outputs of the member's `shortlist` graph.
enum StepInput : uint8_t {
  last_tokens,    ///< int64[rows,1]
  own_places,     ///< int32[rows,past]
  source_places,  ///< int32[rows,source]
  own_mask,       ///< int64[rows,past+1]
  source_mask,    ///< int64[rows,source]
  own_positions,  ///< int64[rows,1]
  step_inputs,
};

/// The outputs of every step. The new entries of each cache that grows follow them, and then the
/// attention, [rows,source], if there is any.
enum StepOutput : uint8_t {
  logits,       ///< float32[rows,n]
  normalizers,  ///< float32[rows,2]
  step_outputs,
};

struct Subgraphs {
  Subgraphs(const Member& member, const Rules& rules, bool shortlisted);

  /// Takes tokens, a mask and positions, all int64[rows,length], or else features. Gives the
  /// caches that it fills as [rows,length,entry...].
  Graph start;
  Graph step;
  /// Takes the tokens that a batch may use, and gives what its steps need to score those alone.
  Graph shortlist;
  int64_t vocabulary = 0;
  /// Whether the step is told positions, so that prompts of unequal length can share a batch.
  bool takes_positions = false;
};

}  // namespace troupe::generate
