#include "models/load.hpp"

#include "models/onnx/read.hpp"
#include "models/pipeline/pipeline.hpp"

namespace troupe {

Model load(const std::filesystem::path& path) {
  if (is_pipeline(path)) return load_pipeline(path);
  return Model(std::make_shared<const Graph>(read_onnx(path)));
}

Tensor load_onnx_tensor(const std::filesystem::path& path) { return read_onnx_tensor(path); }

}  // namespace troupe
