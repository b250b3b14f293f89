#pragma once

#include <filesystem>

namespace troupe {

/// Throws, saying what the file is, if it is of a kind that gets mistaken for an ONNX model.
void refuse_other_formats(const std::filesystem::path& path);
/// The same, but only for the pointer that Git LFS leaves in place of a file.
void refuse_lfs_pointer(const std::filesystem::path& path);

}  // namespace troupe
