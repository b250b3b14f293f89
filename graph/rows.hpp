#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace troupe {

/// Takes axis 0 of the inputs of a normalized graph as a batch of rows: of those that are `split`,
/// or by default of all that are read and are not scalars. Returns nothing if each row of every
/// output comes from the same row of those alone, so that batches can be merged and split freely.
/// Otherwise it names what stands in the way.
std::optional<std::string> find_row_mixer(Graph graph, std::vector<bool> split = {});

/// Whether every size of `outputs` after the first follows from the sizes of `inputs`. If not, as
/// where tokens are padded, the shape of a row's result depends on the batch that it is in.
bool sizes_follow(std::span<const Type> inputs, std::span<const Type> outputs);

/// For each input, whether a node reads it or it is an output.
std::vector<bool> inputs_in_use(const Graph& graph);

}  // namespace troupe
