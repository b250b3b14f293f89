#pragma once

#include <string>

#include "graph/graph.hpp"

namespace troupe {

/// The bytes of an ONNX file for a graph that no pass has rewritten. Throws, naming the node, if
/// one is not an ONNX operator.
std::string write_onnx(Graph graph);

}  // namespace troupe
