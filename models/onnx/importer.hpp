#pragma once

#include "graph/graph.hpp"
#include "models/onnx/tensors.hpp"

namespace troupe {

/// Builds the graph of an ONNX model, with every operator in its opset 19 meaning. Throws with one
/// line, which starts with `name`, for each problem in the model.
Graph import_model(const onnx::ModelProto& model, const std::string& name, TensorReader& tensors);

}  // namespace troupe
