#pragma once

#include <string>
#include <vector>

#include "graph/model.hpp"

namespace troupe {

struct ExportedFile {
  /// Its name within a folder. It is empty if this is the only file.
  std::string name;
  std::string bytes;
};

/// Writes a model or pipeline as plain ONNX, with no fork or join. Throws, naming the step, if ONNX
/// cannot express one. A pipeline with a `generate` step gives that step's encoder and decoder.
std::vector<ExportedFile> export_onnx(const Model& model);

}  // namespace troupe
