#pragma once

#include "actors/engine.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace troupe {

/// Adds the flags that every command which runs models has. `engine` must outlive the parsing.
void add_engine_flags(CLI::App& command, EngineOptions& engine);

}  // namespace troupe
