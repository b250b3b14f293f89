#include "models/export.hpp"

#include "graph/ops/registry.hpp"
#include "graph/parts.hpp"
#include "graph/passes/editor.hpp"
#include "models/generate/generate.hpp"
#include "models/onnx/exporter.hpp"
#include "models/pipeline/controls.hpp"

namespace troupe {
namespace {

void flatten(Graph& graph);

/// One condition: both branches capture the inputs of both.
void make_if(Node& node) {
  const auto wiring = node.as<Dispatch>()->wiring();
  Node choice = make_node("If", {node.inputs[0]});
  for (const auto& inputs : wiring) {
    for (const size_t input : inputs) choice.inputs.push_back(node.inputs[input]);
  }
  for (size_t which = 0; which < 2; ++which) {
    Graph& branch = node.subgraphs[which];
    for (size_t i = 0; i < wiring[1 - which].size(); ++i) {
      branch.inputs.insert(which == 0 ? branch.inputs.end() : branch.inputs.begin(),
                           branch.add_value(""));
    }
  }
  node.type = choice.type;
  node.op = choice.op;
  node.attributes.clear();
  node.captures = choice.inputs.size() - 1;
  node.inputs = choice.inputs;
}

/// A condition for each row: both branches take every row, and Where picks.
std::vector<ValueId> select_rows(Editor& editor, const Node& node) {
  Graph& graph = editor.graph();
  auto results = append_subgraph(graph, node, 0);
  const auto others = append_subgraph(graph, node, 1);
  const auto ranks = AttributeReader(node.attributes).integers("ranks");
  for (size_t i = 0; i < results.size(); ++i) {
    if (ranks[i] == 0) unsupported("{}: the rank of an output is not known", node.full_label());
    Ints shape(static_cast<size_t>(ranks[i]), 1);
    shape[0] = 0;
    const ValueId column = graph.add_constant("", Constant(Tensor::of({ranks[i]}, shape)));
    const ValueId chosen = editor.add(make_node("Reshape", {node.inputs[0], column}), "when");
    results[i] = editor.add(make_node("Where", {chosen, results[i], others[i]}), "when");
  }
  return results;
}

/// The values that stand for the outputs of `node`, or none if it stays.
std::vector<ValueId> replace(Editor& editor, Node& node) {
  if (node.type == "Expect") return node.inputs;
  const auto* dispatch = node.as<Dispatch>();
  if (dispatch == nullptr) return {};
  if (dispatch->isolates_rows()) {
    unsupported("{}: its items cannot be run as one batch, which a plain ONNX file needs",
                node.full_label());
  }
  std::ranges::for_each(node.subgraphs, flatten);
  if (const auto* when = node.as<pipeline::When>()) {
    if (when->per_row()) return select_rows(editor, node);
    make_if(node);
    return {};
  }
  std::vector<ValueId> results;
  for (size_t i = 0; i < node.subgraphs.size(); ++i) {
    std::ranges::copy(append_subgraph(editor.graph(), node, i), std::back_inserter(results));
  }
  return results;
}

/// Leaves only operators that ONNX may have.
void flatten(Graph& graph) {
  tidy(graph);
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    const auto results = replace(editor, node);
    for (size_t i = 0; i < results.size(); ++i) editor.redirect(node.outputs[i], results[i]);
  });
}

/// The files of the one `generate` step in `graph`, or none. The steps around it are left out.
std::vector<ExportedFile> export_search(const Graph& graph) {
  std::vector<ExportedFile> files;
  for (const Node& node : graph.nodes) {
    if (node.type == "Generate" && !files.empty()) {
      unsupported("{}: only one generate step can be exported at a time", node.full_label());
    }
    for (const Graph& part : generation_exports(node))
      files.push_back({part.name, write_onnx(part)});
    for (const Graph& subgraph : node.subgraphs) {
      if (files.empty()) files = export_search(subgraph);
    }
  }
  return files;
}

}  // namespace

std::vector<ExportedFile> export_onnx(const Model& model) {
  if (auto files = export_search(model.graph()); !files.empty()) return files;
  Graph graph = model.graph();
  flatten(graph);
  return {{"", write_onnx(std::move(graph))}};
}

}  // namespace troupe
