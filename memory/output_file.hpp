// Writing files so that a failure or a crash loses nothing.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>

namespace troupe {

/// A file that is written straight through, so that all that was appended survives a crash.
class OutputFile {
 public:
  /// Opens a file that exists, and appends `first`.
  explicit OutputFile(const std::filesystem::path& path, std::string_view first = {});
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::string_view bytes) const;

 private:
  friend void replace_file(const std::filesystem::path& path,
                           std::initializer_list<std::string_view> parts, bool secret);
  OutputFile(std::filesystem::path path, int descriptor);

  std::filesystem::path path_;
  int descriptor_;
};

/// Whether `path` is a pipe, a device or standard output, which can only be appended to.
bool is_stream(const std::filesystem::path& path);

/// Writes `parts` end to end. A reader sees all of the old file or all of the new, and a failure
/// leaves the old one. Links are followed, and no other user gains access. Only its owner can read
/// a `secret` file. A stream is appended to.
void replace_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts,
                  bool secret = false);

}  // namespace troupe
