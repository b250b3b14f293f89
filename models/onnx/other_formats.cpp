#include "models/onnx/other_formats.hpp"

#include <array>
#include <fstream>

#include "memory/check.hpp"

namespace troupe {
namespace {

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view format;
};

constexpr std::string_view pickle = "a pickle, such as an older PyTorch checkpoint";
constexpr auto signatures = std::to_array<Signature>({
    {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint"},
    {0, "\x80\2", pickle},
    {0, "\x80\3", pickle},
    {0, "\x80\4", pickle},
    {0, "\x80\5", pickle},
    {8, "{\"", "a safetensors checkpoint"},
    {4, "ORTM", "in ONNX Runtime's own .ort format"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
    {0, "GGUF", "a GGUF model"},
    {0, "\x1f\x8b", "a gzip archive"},
    {0, "<", "a web page or XML"},
    {0, "{", "JSON"},
});

std::string start_of(const std::filesystem::path& path) {
  std::string start(64, '\0');
  std::ifstream stream(path, std::ios::binary);
  start.resize(static_cast<size_t>(stream.read(start.data(), std::ssize(start)).gcount()));
  return start;
}

}  // namespace

void refuse_lfs_pointer(const std::filesystem::path& path) {
  if (start_of(path).starts_with("version https://git-lfs")) {
    fail("{}: it is a Git LFS pointer; fetch the file itself with \"git lfs pull\"", path.string());
  }
}

void refuse_other_formats(const std::filesystem::path& path) {
  refuse_lfs_pointer(path);
  const std::string start = start_of(path);
  if (start.empty()) fail("{}: the file is empty", path.string());
  for (const auto& [offset, bytes, format] : signatures) {
    if (start.size() > offset && start.compare(offset, bytes.size(), bytes) == 0) {
      fail("{}: it is {}, not an ONNX model", path.string(), format);
    }
  }
}

}  // namespace troupe
