#pragma once

#include "graph/operator.hpp"

namespace troupe {

class Transpose final : public Operator {
 public:
  explicit Transpose(AttributeReader& attributes)
      : Operator({.moved = {0}}), order_(attributes.find<Ints>("perm")) {}

  /// For each output axis, the input axis that it is.
  [[nodiscard]] Ints order(size_t rank) const;
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  std::optional<Ints> order_;
};

class Concat final : public Operator {
 public:
  explicit Concat(AttributeReader& attributes)
      : Concat(attributes.require<int64_t>("axis"), false) {}
  /// One that `appends` grows its first input in place where it can: see `Allocator::extend`.
  Concat(int64_t axis, bool appends)
      : Operator({.moved = InputSet::all(), .dynamic = appends}), axis_(axis) {}

  [[nodiscard]] size_t axis(size_t rank) const { return normalize_axis(axis_, rank); }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  int64_t axis_;
};

/// The same tensor in another layout. It is a view where the two orders are the same.
class Relayout final : public Operator {
 public:
  Relayout(Layout layout, bool view) : Operator({.view = view}), layout_(layout) {}
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  Layout layout_;
};

}  // namespace troupe
