// The passes, in the order that `optimize` runs them. Each has a file of its name. They keep
// meaning, up to float rounding, and leave nodes in order with none unused.
#pragma once

#include "graph/graph.hpp"

namespace troupe {

/// Writes out composite operators, and drops the nodes that no output needs. Covers subgraphs.
void expand_composites(Graph& graph);

/// Works out the type of every value, in subgraphs too. Returns an error for each node that is
/// certain to fail. Those in subgraphs are left out, as a subgraph may never run.
std::vector<Error> infer_types(Graph& graph);

/// These three say whether inferring types again could show more.
bool adapt_types(Graph& graph);
bool fold_constants(Graph& graph);
bool inline_branches(Graph& graph);

/// Says whether it found any. It runs even unfused, as shard plans and batching rest on it.
bool find_lookups(Graph& graph);

void simplify(Graph& graph);
void collapse_shape_arithmetic(Graph& graph);
void merge_duplicates(Graph& graph);
void lower_extensions(Graph& graph);
void find_integer_products(Graph& graph);
void unflatten_products(Graph& graph);
void find_weights(Graph& graph);

void fuse_layer_norm(Graph& graph);
void fuse_gelu(Graph& graph);
void fuse_attention(Graph& graph);
void attend_in_place(Graph& graph);
void fuse_epilogues(Graph& graph);
void fuse_projections(Graph& graph);
void fuse_elementwise(Graph& graph);
/// The last part of an epilogue, which waits for elementwise chains to become single nodes.
void fuse_activations(Graph& graph);
void fuse_quantization(Graph& graph);
void gather_early(Graph& graph);
void skip_padding(Graph& graph);

void choose_layouts(Graph& graph);
/// The one pass that changes answers by more, and runs only on request.
void round_weights(Graph& graph);
void skip_zeros(Graph& graph);
void pack_weights(Graph& graph);
void fuse_depthwise(Graph& graph);
/// Moves captured constants into subgraphs, where they can be folded and packed.
void sink_constants(Graph& graph);
void append_in_place(Graph& graph);

/// Makes a graph plain and its types known. Throws, listing every node that is certain to fail.
void normalize(Graph& graph);
/// Makes a normalized graph fast.
void optimize(Graph& graph, bool fuse, bool rounds_weights);

}  // namespace troupe
