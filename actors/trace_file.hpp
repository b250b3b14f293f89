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
  /// Opens it, and appends `first`. One that is `secret` can be read only by its owner.
  File(std::filesystem::path path, bool secret, std::string_view first = {});
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  void append(std::string_view bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// Makes the file an empty trace, and opens it. If that fails, an older trace is left as it was.
File start(const std::filesystem::path& path, bool secret);

/// Replaces the file at once, so that a reader sees all of the old one or all of the new.
void replace(const std::filesystem::path& path, std::string_view bytes, bool secret);

}  // namespace troupe::trace
