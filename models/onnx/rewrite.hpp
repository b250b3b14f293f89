// What is easier to write out in ONNX's own terms than in a graph's, as it involves scopes.
#pragma once

#include <onnx/onnx_pb.h>

namespace troupe {

/// Replaces each call of one of the model's local functions with the function's body.
void inline_functions(onnx::ModelProto& model);

/// Turns each Scan of opset 8, which has a batch axis, into a Scan over the batch of a later Scan.
void unbatch_scans(onnx::GraphProto& graph);

}  // namespace troupe
