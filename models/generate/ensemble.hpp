#pragma once

#include "models/generate/member.hpp"
#include "models/generate/rules.hpp"
#include "models/generate/shortlist.hpp"

namespace troupe::generate {

/// All that a search needs to know of its members, apart from their graphs.
struct Ensemble {
  enum Subgraph : uint8_t { start, step, listing };

  /// Where a member's subgraph is among the node's.
  [[nodiscard]] size_t subgraph(size_t member, Subgraph which) const {
    return member * (shortlist ? 3 : 2) + which;
  }

  GenerateOptions options;
  Rules rules;
  /// They sum to 1.
  std::vector<float> weights;
  /// For each member.
  std::vector<std::vector<Cache>> caches;
  std::optional<Shortlist> shortlist;
  bool decoder_only = false;
  bool takes_features = false;
  /// Whether sentences of unequal length can be decoded together.
  bool mixes_lengths = true;
};

}  // namespace troupe::generate
