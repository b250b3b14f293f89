#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <map>

#include "graph/constant.hpp"

namespace troupe {

/// Turns the tensors of one ONNX file into constants.
class TensorReader {
 public:
  /// Throws if the file cannot be read.
  explicit TensorReader(const std::filesystem::path& file);

  /// Checks the declared size against the data before it allocates anything.
  Constant read(const onnx::TensorProto& tensor);
  /// Writes out its zeros.
  Constant read(const onnx::SparseTensorProto& sparse);

 private:
  std::shared_ptr<const SourceFile> open(const std::string& location);

  /// By location, where the empty one is the file itself.
  std::map<std::string, std::shared_ptr<const SourceFile>> files_;
  size_t densified_bytes_ = 0;
};

}  // namespace troupe
