#pragma once

#include <filesystem>
#include <string>

namespace troupe {

std::string read_file(const std::filesystem::path& path);

void make_folder(const std::filesystem::path& path);

/// Throws if what was printed to standard output could not be written.
void flush_output();

}  // namespace troupe
