// Finding models in the paths on the command line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace troupe::serve {

struct ModelFile {
  std::filesystem::path path;
  /// Triton's config.pbtxt, which may not exist. Empty outside its layout.
  std::filesystem::path config;
  /// Why it cannot be served, if that is known without opening it.
  std::string problem;
};

/// By name, and then by version.
using Layout = std::map<std::string, std::map<int64_t, ModelFile>, std::less<>>;

/// Each path is a model's file, a folder NAME that holds VERSION/model.onnx or VERSION/model.yaml,
/// or a folder of both kinds. A path that does not exist holds nothing.
Layout find_models(std::span<const std::filesystem::path> paths);

/// The lines of each `label_filename` in a Triton config, by the name of its output.
std::map<std::string, std::vector<std::string>> read_labels(const std::filesystem::path& config);

/// A text file's lines, without a byte order mark or the spaces around each.
std::vector<std::string> read_lines(const std::filesystem::path& file);

}  // namespace troupe::serve
