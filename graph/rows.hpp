#pragma once

#include <optional>
#include <string>

#include "graph/graph.hpp"

namespace troupe {

/// Takes axis 0 of every input of a normalized graph as a batch of rows. Returns nothing if each
/// row of every output comes from the same row of the inputs alone, so that batches can be merged
/// and split freely. Otherwise it names what stands in the way.
std::optional<std::string> find_row_mixer(Graph graph);

}  // namespace troupe
