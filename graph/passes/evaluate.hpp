// Running an operator on constants while compiling.
#pragma once

#include "graph/graph.hpp"

namespace troupe {

/// A node's inputs, with nothing for those that are left out.
using Constants = std::vector<std::optional<Constant>>;

/// Nothing unless every input is a constant or is left out.
std::optional<Constants> constant_inputs(const Graph& graph, const Node& node);

std::vector<Value> evaluate_constants(const Operator& op, const Constants& inputs,
                                      std::span<const Type> outputs);

/// The operator's one output, which is computed when it is read, so that it takes no memory before.
Constant deferred(std::shared_ptr<const Operator> op, Constants inputs, const Type& output);

}  // namespace troupe
