// What the operators of other domains are written out with.
#pragma once

#include "graph/ops/composite.hpp"

namespace troupe {

using Definition = Composite::Definition;
using ValueIds = std::vector<ValueId>;

/// Adds a node whose operator holds settings of its own, so that it is never taken for a duplicate.
inline ValueId add_unique(Expansion& e, std::string type, ValueIds inputs,
                          std::shared_ptr<const Op> op) {
  Attributes identity{{"identity", static_cast<int64_t>(reinterpret_cast<intptr_t>(op.get()))}};
  return e.add(std::move(type), std::move(inputs), std::move(identity), std::move(op));
}

inline ValueId add_vector(Expansion& e, const std::vector<float>& elements) {
  return e.constant(to_tensor(elements));
}

inline ValueId add_cast(Expansion& e, ValueId x, DType to = DType::float32) {
  return e.add("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

inline ValueId add_reshape(Expansion& e, ValueId x, const Ints& shape) {
  return e.add("Reshape", {x, e.integers(shape)});
}

inline ValueId add_transpose(Expansion& e, ValueId x, Ints order) {
  return e.add("Transpose", {x}, {{"perm", std::move(order)}});
}

inline ValueId add_slice(Expansion& e, ValueId x, int64_t axis, int64_t first, int64_t last) {
  return e.add("Slice", {x, e.integers({first}), e.integers({last}), e.integers({axis})});
}

inline ValueId add_scaled(Expansion& e, ValueId x, float factor) {
  return factor == 1 ? x : e.add("Mul", {x, e.like(factor, x)});
}

/// `x` plus `term`, unless that is omitted.
inline ValueId add_term(Expansion& e, ValueId x, ValueId term) {
  return term == no_value ? x : e.add("Add", {x, term});
}

}  // namespace troupe
