#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>

namespace troupe {

/// Parses an ONNX file without reading its large tensors. Each of those comes back as external data
/// with an empty location, which stands for the file itself.
onnx::ModelProto read_model_file(const std::filesystem::path& path);

}  // namespace troupe
