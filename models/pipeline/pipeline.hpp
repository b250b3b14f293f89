// Pipeline files. See docs/pipelines.md.
#pragma once

#include <filesystem>
#include <string>

#include "graph/model.hpp"

namespace troupe {

/// Whether the file's name ends in .yaml or .yml, in any letter case.
bool is_pipeline(const std::filesystem::path& path);

/// Lowers a pipeline, with all that it includes, to one graph. Throws with a line for each problem.
Model load_pipeline(const std::filesystem::path& path);

/// The steps of a pipeline and the values between them, in Graphviz's language.
std::string draw_pipeline(const std::filesystem::path& path);

}  // namespace troupe
