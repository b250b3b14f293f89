#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

std::vector<Error> clean_up(Graph& graph) {
  constexpr int max_rounds = 8;
  std::vector<Error> problems = infer_types(graph);
  for (int round = 0; round < max_rounds; ++round) {
    const bool adapted = adapt_types(graph);
    const bool folded = fold_constants(graph);
    if (!inline_branches(graph) && !folded && !adapted) break;
    problems = infer_types(graph);
  }
  simplify(graph);
  collapse_shape_arithmetic(graph);
  merge_duplicates(graph);
  return problems;
}

}  // namespace

void normalize(Graph& graph) {
  expand_composites(graph);
  auto problems = clean_up(graph);
  if (problems.empty() && find_lookups(graph)) problems = clean_up(graph);
  for (Error& problem : problems) problem = problem.within(graph.name);
  throw_if_any(problems);
}

void optimize(Graph& graph, bool fuse, bool rounds_weights) {
  sink_constants(graph);
  lower_extensions(graph);
  find_integer_products(graph);
  if (fuse) unflatten_products(graph);
  find_weights(graph);
  if (fuse) {
    fuse_layer_norm(graph);
    fuse_gelu(graph);
    fuse_attention(graph);
    attend_in_place(graph);
    fuse_epilogues(graph);
    fuse_projections(graph);
    fuse_elementwise(graph);
    fuse_activations(graph);
    fuse_quantization(graph);
    gather_early(graph);
    skip_padding(graph);
  }
  choose_layouts(graph);
  if (rounds_weights) round_weights(graph);
  skip_zeros(graph);
  pack_weights(graph);
  if (fuse) fuse_depthwise(graph);
  fold_constants(graph);
  for (Node& node : graph.nodes) {
    for (Graph& subgraph : node.subgraphs) clean_up(subgraph);
  }
  append_in_place(graph);
  for (Node& node : graph.nodes) {
    for (Graph& subgraph : node.subgraphs) optimize(subgraph, fuse, rounds_weights);
  }
}

}  // namespace troupe
