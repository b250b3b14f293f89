#pragma once

#include "graph/graph.hpp"

namespace troupe {

inline constexpr int64_t newest_opset = 19;

/// What opset 19 calls an operator.
std::string current_name(const std::string& type);

/// Returns nodes that mean in opset 19 what `node` means in `opset`, without their operators. The
/// values that they need are added to `graph`.
std::vector<Node> upgrade(Node node, int64_t opset, Graph& graph);

}  // namespace troupe
