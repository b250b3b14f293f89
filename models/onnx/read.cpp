#include "models/onnx/read.hpp"

#include <fstream>

#include "models/onnx/importer.hpp"
#include "models/onnx/model_file.hpp"
#include "models/onnx/tensors.hpp"

namespace troupe {

Graph read_onnx(const std::filesystem::path& path) {
  TensorReader tensors(path);
  return import_model(read_model_file(path), path.string(), tensors);
}

Tensor read_onnx_tensor(const std::filesystem::path& path) {
  TensorReader tensors(path);
  std::ifstream stream(path, std::ios::binary);
  try {
    onnx::TensorProto tensor;
    if (!tensor.ParseFromIstream(&stream)) fail("it is not an ONNX tensor");
    return tensors.read(tensor).read();
  } catch (const Error& error) {
    throw error.within(path.string());
  }
}

}  // namespace troupe
