#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <variant>

#include "memory/tensor.hpp"

namespace troupe {

/// A file as it was when a model was loaded. It is opened only while it is read, and never mapped.
class SourceFile {
 public:
  /// Throws unless `path` is a regular file.
  explicit SourceFile(const std::filesystem::path& path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] uint64_t size() const { return size_; }
  /// Throws if the file has changed, rather than mix two versions of a model.
  void read(uint64_t offset, std::span<std::byte> bytes) const;

 private:
  std::filesystem::path path_;
  uint64_t size_ = 0;
  std::filesystem::file_time_type modified_;
};

/// A tensor that is fixed before any run. Its elements stay in their file until they are read, and
/// passes stack recipes on it, so that compiling holds one unpacked weight at a time.
class Constant {
 public:
  struct FileRange {
    std::shared_ptr<const SourceFile> file;
    uint64_t offset = 0;
  };
  using Recipe = std::function<Tensor()>;

  explicit Constant(const Tensor& tensor)
      : dtype_(tensor.dtype()), shape_(tensor.shape()), source_(tensor) {}
  /// Throws if the file is too short.
  Constant(DType dtype, const Shape& shape, FileRange range);
  /// `recipe` must give a tensor of this type and shape.
  Constant(DType dtype, const Shape& shape, Recipe recipe)
      : dtype_(dtype), shape_(shape), source_(std::make_shared<const Recipe>(std::move(recipe))) {}

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// Null unless the elements lie in a file as they are.
  [[nodiscard]] const FileRange* file_range() const { return std::get_if<FileRange>(&source_); }
  /// The elements, which must not be written to. Each call reads or computes them again.
  [[nodiscard]] Tensor read() const;

 private:
  DType dtype_;
  Shape shape_;
  std::variant<Tensor, FileRange, std::shared_ptr<const Recipe>> source_;
};

}  // namespace troupe
