#include "graph/constant.hpp"

#include <fstream>

#include "memory/check.hpp"

namespace troupe {

namespace fs = std::filesystem;

SourceFile::SourceFile(const fs::path& path) : path_(fs::absolute(path)) {
  std::error_code error;
  size_ = fs::file_size(path_, error);
  if (!error) modified_ = fs::last_write_time(path_, error);
  if (error) fail("cannot read {}: {}", path.string(), error.message());
}

void SourceFile::read(uint64_t offset, std::span<std::byte> bytes) const {
  std::ifstream stream(path_, std::ios::binary);
  stream.seekg(static_cast<std::streamoff>(offset));
  stream.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  const SourceFile now(path_);
  if (now.size_ != size_ || now.modified_ != modified_) {
    fail("{} has changed since the model was loaded; load it again", path_.string());
  }
  if (!stream) fail("cannot read {}", path_.string());
}

Constant::Constant(DType dtype, const Shape& shape, FileRange range)
    : dtype_(dtype), shape_(shape) {
  const size_t bytes = byte_size(dtype, shape);
  const uint64_t size = range.file->size();
  if (range.offset > size || bytes > size - range.offset) {
    fail("needs {} bytes from offset {} of {}, which has only {}", bytes, range.offset,
         range.file->path().string(), size);
  }
  source_ = std::move(range);
}

Tensor Constant::read() const {
  if (const auto* tensor = std::get_if<Tensor>(&source_)) return *tensor;
  if (const auto* range = file_range()) {
    Tensor tensor(dtype_, shape_);
    range->file->read(range->offset, {tensor.data(), tensor.bytes()});
    return tensor;
  }
  return (*std::get<std::shared_ptr<const Recipe>>(source_))();
}

}  // namespace troupe
