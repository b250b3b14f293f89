// What the operators of other domains are written out with.
#pragma once

#include "graph/ops/composite.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {

using Definition = Composite::Definition;
using ValueIds = std::vector<ValueId>;

/// The spec of a composite operator whose attributes `define` reads.
inline OpSpec defined(std::string_view name, size_t required_inputs, size_t max_inputs,
                      std::function<Definition(AttributeReader&)> define, size_t max_outputs = 1) {
  const auto make = [define = std::move(define)](AttributeReader& attributes) {
    return std::make_shared<const Composite>(define(attributes));
  };
  return {name, required_inputs, max_inputs, make, max_outputs};
}

/// Adds a node whose operator holds settings of its own, so that it is never taken for a duplicate.
inline ValueId add_unique(Expansion& e, std::string type, ValueIds inputs,
                          std::shared_ptr<const Op> op) {
  Attributes identity{{"identity", static_cast<int64_t>(reinterpret_cast<intptr_t>(op.get()))}};
  return e.add(std::move(type), std::move(inputs), std::move(identity), std::move(op));
}

template <class T>
ValueId add_vector(Expansion& e, const std::vector<T>& elements) {
  return e.constant(Tensor::of({std::ssize(elements)}, elements));
}

inline ValueId add_cast(Expansion& e, ValueId x, DType to = DType::float32) {
  return e.add("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

inline ValueId add_reshape(Expansion& e, ValueId x, const Ints& shape) {
  return e.add("Reshape", {x, add_vector(e, shape)});
}

inline ValueId add_transpose(Expansion& e, ValueId x, Ints order) {
  return e.add("Transpose", {x}, {{"perm", std::move(order)}});
}

inline ValueId add_slice(Expansion& e, ValueId x, int64_t axis, int64_t first, int64_t last) {
  return e.add("Slice", {x, add_vector(e, Ints{first}), add_vector(e, Ints{last}),
                         add_vector(e, Ints{axis})});
}

/// `x` times a float32 number.
inline ValueId add_scaled(Expansion& e, ValueId x, float factor) {
  return factor == 1 ? x : e.add("Mul", {x, e.constant(Tensor::scalar(factor))});
}

/// `x` plus `term`, unless that is omitted.
inline ValueId add_term(Expansion& e, ValueId x, ValueId term) {
  return term == no_value ? x : e.add("Add", {x, term});
}

}  // namespace troupe
