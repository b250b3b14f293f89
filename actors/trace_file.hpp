#pragma once

#include <filesystem>
#include <string>

#include "memory/output_file.hpp"

namespace troupe::trace {

/// What every trace starts with.
std::string header();

/// Throws if `path` holds something that writing a trace there would destroy.
void check_replaceable(const std::filesystem::path& path);

/// Makes the file an empty trace, and opens it. If that fails, an older trace is left as it was.
OutputFile start(const std::filesystem::path& path, bool secret);

}  // namespace troupe::trace
