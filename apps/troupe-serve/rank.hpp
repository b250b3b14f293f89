#pragma once

#include <filesystem>

#include "actors/engine.hpp"
#include "graph/remote.hpp"

namespace troupe::serve {

/// Answers other Troupe processes until SIGTERM or SIGINT: for one rank's shards of the model or,
/// with no `plan`, for the whole of it.
void serve_rank(const std::filesystem::path& path, const std::string& plan, int64_t rank,
                Address address, const EngineOptions& options);

}  // namespace troupe::serve
