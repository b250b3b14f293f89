#pragma once

#include <filesystem>

#include "graph/model.hpp"
#include "memory/tensor.hpp"

namespace troupe {

/// Reads the structure of an ONNX file, or a pipeline (.yaml or .yml). The models' files must stay
/// as they are until it is compiled. Throws `Error`, listing everything that Troupe cannot run.
Model load(const std::filesystem::path& path);

/// Reads a tensor that is stored as an ONNX `TensorProto`, as in a `.pb` file.
Tensor load_onnx_tensor(const std::filesystem::path& path);

}  // namespace troupe
