#pragma once

#include <filesystem>

#include "actors/engine.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace troupe {

/// Adds the flags that every command which runs models has. `engine` must outlive the parsing.
void add_engine_flags(CLI::App& command, EngineOptions& engine);

/// An option that takes a size such as 512MiB.
CLI::Option* add_size_option(CLI::App& command, const std::string& name,
                             std::optional<size_t>& bytes, const std::string& purpose);
/// A check that an option is a number in a range, which unlike CLI11's own refuses NaN.
std::function<std::string(const std::string&)> within(double least, double most);

struct ShardFlags {
  std::string plan;
  std::vector<std::string> ranks;

  /// Adds --plan and --ranks. This must outlive the parsing.
  void add_to(CLI::App& command);
  /// Loads a model, with its tables on the ranks if there is a plan.
  [[nodiscard]] Model load(const std::filesystem::path& path) const;
};

}  // namespace troupe
