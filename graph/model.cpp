#include "graph/model.hpp"

#include <set>

#include "graph/dispatch.hpp"
#include "memory/names.hpp"

namespace troupe {
namespace {

using Names = std::map<std::string, ValueId>;

/// Adds the inputs and constants of `graph`, and what its nodes give.
void add_names(const Graph& graph, Names& names) {
  const auto add = [&](ValueId value) { names.emplace(graph.values[value].name, value); };
  std::ranges::for_each(graph.inputs, add);
  for (const Node& node : graph.nodes) std::ranges::for_each(node.outputs, add);
  for (ValueId value = 0; value < graph.values.size(); ++value) {
    if (graph.constant(value) != nullptr) add(value);
  }
}

/// Puts a copy of each member and branch beside its control, where its values can be reached.
/// Only those that an output then needs are ever run.
void copy_subgraphs_out(Graph& graph) {
  // NOLINTNEXTLINE(modernize-loop-convert): the nodes grow, and the new ones are visited too.
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const auto* dispatch = node.as<Dispatch>();
    if (dispatch == nullptr || dispatch->isolates_rows()) continue;
    for (size_t i = 0; i < node.subgraphs.size(); ++i) append_subgraph(graph, node, i);
  }
}

}  // namespace

Model Model::select(const std::vector<std::string>& names) const {
  Graph graph = *graph_;
  Names known;
  for (const auto& [name, value] : std::exchange(graph.outputs, {})) known.emplace(name, value);
  add_names(graph, known);
  if (!std::ranges::all_of(names, [&](const auto& name) { return known.contains(name); })) {
    copy_subgraphs_out(graph);
    add_names(graph, known);
  }
  known.erase("");
  for (std::set<std::string> seen; const std::string& name : names) {
    if (!known.contains(name)) {
      const auto keys = std::views::keys(known);
      fail("{}: there is no output or tensor \"{}\"{}", graph.name, name,
           suggest(name, {keys.begin(), keys.end()}));
    }
    if (seen.insert(name).second) graph.outputs.push_back({name, known[name]});
  }
  if (names.empty()) fail("{}: no output was asked for", graph.name);
  return Model(std::make_shared<const Graph>(std::move(graph)), *columns_);
}

Model Model::in_parts() const {
  Graph graph = *graph_;
  graph.splits_batches = true;
  return Model(std::make_shared<const Graph>(std::move(graph)), *columns_);
}

}  // namespace troupe
