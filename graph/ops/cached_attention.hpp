// A decoder's cache, as operators see it.
//
// It is a pile of entries that only grows, and a table of `places`, [rows, positions], which says
// what entry each row has at each position, or -1 for padding. So beams share their common past,
// and reordering them rewrites the table alone.
//
// Plans depend on the shapes of tensors but not on what sequences hold. Whatever grows from step to
// step is therefore passed inside a sequence, and one plan serves every length.
#pragma once

#include "graph/ops/attention.hpp"

namespace troupe {

/// Takes a sequence that holds a pile, and places. Gives the entries, [rows, positions, ...].
class Recall final : public Operator {
 public:
  explicit Recall(const Shape& entry) : entry_(entry) {}

  [[nodiscard]] const Shape& entry() const { return entry_; }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  Shape entry_;
};

/// Makes a sequence of tensors of any types, without copying them.
class Bundle final : public Operator {
 public:
  Bundle() : Operator({.dynamic = true, .tiled = false}) {}
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;
};

/// `Attention` for one query a row, which reads keys and values where they lie in their piles.
class CachedAttention final : public Operator {
 public:
  /// `context` bundles the places, and then the mask and the bias if there are any. The last two,
  /// which may be omitted, are an entry for each row that follows those in the piles.
  enum Input : uint8_t { query, keys, values, context, new_keys, new_values };

  struct Sizes {
    int64_t heads;
    int64_t depth;
    int64_t value_depth;
  };

  CachedAttention(Attention::Settings settings, Sizes sizes)
      : settings_(std::move(settings)), sizes_(sizes) {}

  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  Attention::Settings settings_;
  Sizes sizes_;
};

}  // namespace troupe
