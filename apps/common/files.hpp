#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace troupe {

std::string read_file(const std::filesystem::path& path);

void make_folder(const std::filesystem::path& path);

/// Throws if what was printed to standard output could not be written.
void flush_output();

/// Writes `parts` end to end. If that fails, any file that was at `path` is left as it was.
void replace_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

}  // namespace troupe
