#pragma once

#include <filesystem>

#include "graph/graph.hpp"

namespace troupe {

/// The graph of an ONNX file. Throws with a line for each problem.
Graph read_onnx(const std::filesystem::path& path);

/// A tensor that is stored as a `TensorProto`.
Tensor read_onnx_tensor(const std::filesystem::path& path);

}  // namespace troupe
