// The operators that a file may name. Each family's file lists its own.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "graph/graph.hpp"

namespace troupe {

struct OpSpec {
  static constexpr size_t any = SIZE_MAX;

  std::string_view name;
  size_t required_inputs;
  size_t max_inputs;
  std::function<std::shared_ptr<const Op>(AttributeReader&)> make;
  size_t max_outputs = 1;
};

/// The spec of a `T` that is constructed from attributes, if it takes any, and then `settings`.
template <class T, class... Settings>
OpSpec spec(std::string_view name, size_t required_inputs, size_t max_inputs,
            size_t max_outputs = 1, Settings... settings) {
  const auto make = [=]([[maybe_unused]] AttributeReader& attributes) {
    if constexpr (std::is_constructible_v<T, AttributeReader&, Settings...>) {
      return std::shared_ptr<const Op>(new T(attributes, settings...));
    } else {
      return std::shared_ptr<const Op>(new T(settings...));
    }
  };
  return {name, required_inputs, max_inputs, make, max_outputs};
}

std::vector<OpSpec> algebra_ops();
std::vector<OpSpec> composite_ops();
std::vector<OpSpec> control_ops();
std::vector<OpSpec> elementwise_ops();
std::vector<OpSpec> extension_ops();
std::vector<OpSpec> generator_ops();
std::vector<OpSpec> indexing_ops();
std::vector<OpSpec> matmul_ops();
std::vector<OpSpec> movement_ops();
std::vector<OpSpec> normalization_ops();
std::vector<OpSpec> random_ops();
std::vector<OpSpec> recurrent_ops();
std::vector<OpSpec> reduction_ops();
std::vector<OpSpec> resize_ops();
std::vector<OpSpec> sampling_ops();
std::vector<OpSpec> scatter_ops();
std::vector<OpSpec> sequence_ops();
std::vector<OpSpec> shape_ops();
std::vector<OpSpec> signal_ops();
std::vector<OpSpec> sorting_ops();
std::vector<OpSpec> statistics_ops();
std::vector<OpSpec> string_ops();
std::vector<OpSpec> unfolding_ops();
std::vector<OpSpec> window_ops();

/// Every spec, by name. An operator may have a second one, for nodes that ask for more outputs.
std::span<const OpSpec> all_ops();

/// Null if there is no such operator.
const OpSpec* find_op(std::string_view type);

/// Makes the operator that a node's type and attributes describe. Throws if the type is unknown,
/// the numbers of inputs or outputs are wrong, or any attribute is wrong or unsupported.
std::shared_ptr<const Op> make_op(const Node& node);

/// A node with its operator made, and no outputs yet.
Node make_node(std::string type, std::vector<ValueId> inputs, Attributes attributes = {});

}  // namespace troupe
