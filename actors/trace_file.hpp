#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace troupe::trace {

/// What every trace starts with.
std::string header();

/// Throws if `path` holds something that writing a trace there would destroy.
void check_replaceable(const std::filesystem::path& path);

/// A file that is written straight through, so that all that was appended survives a crash.
class File {
 public:
  /// Empties the file. One that is `secret` can be read only by its owner.
  File(std::filesystem::path path, bool secret);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  void append(std::string_view bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// Replaces the file at once, so that a reader sees all of the old one or all of the new.
void replace(const std::filesystem::path& path, std::string_view bytes, bool secret);

}  // namespace troupe::trace
