// Concat(Unsqueeze(Gather(Shape(h), 0)), [12, 32])   =>   ShapeFormula(x): [batch, 12, 32]
//
// The formula reads each symbol from the first value that has it, usually an input. That leaves
// `h` without a second reader, which would stand in the way of fusing it.
#include <unordered_map>

#include "graph/ops/shape.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

/// By the hash of a dimension, the first value and axis that have it.
using Origins = std::unordered_map<uint64_t, std::pair<ValueId, size_t>>;

void collapse(Editor& editor, Node& node, const Origins& origins) {
  const Type& type = editor.type(node.outputs[0]);
  if (!type.contents || !type.dims) return;
  Node formula{
      .type = "ShapeFormula", .label = node.label, .outputs = node.outputs, .origin = node.origin};
  std::vector<ShapeFormula::Binding> bindings;
  // What tells one formula from another, for merging duplicates.
  Ints identity{static_cast<int64_t>(type.dtype), std::ssize(*type.dims)};
  for (const Dim& dim : *type.dims) identity.push_back(dim.number());
  for (const Dim& element : *type.contents) {
    identity.push_back(static_cast<int64_t>(element.hash()));
    for (const Dim& symbol : element.symbols()) {
      const auto origin = origins.find(symbol.hash());
      if (origin == origins.end()) return;
      const auto [value, axis] = origin->second;
      const auto input = std::ranges::find(formula.inputs, value) - formula.inputs.begin();
      if (input == std::ssize(formula.inputs)) formula.inputs.push_back(value);
      bindings.push_back({symbol, static_cast<size_t>(input), axis});
    }
  }
  formula.attributes["identity"] = identity;
  formula.op = std::make_shared<const ShapeFormula>(type, std::move(bindings));
  node = std::move(formula);
}

}  // namespace

void collapse_shape_arithmetic(Graph& graph) {
  Editor editor(graph);
  Origins origins;
  const auto note = [&](std::span<const ValueId> values) {
    for (const ValueId value : values) {
      const Dims* dims = editor.dims(value);
      for (size_t axis = 0; dims != nullptr && axis < dims->size(); ++axis) {
        if (!(*dims)[axis].is_number()) origins.try_emplace((*dims)[axis].hash(), value, axis);
      }
    }
  };
  note(graph.inputs);
  editor.rewrite([&](Node& node) {
    collapse(editor, node, origins);
    note(node.outputs);
  });
}

}  // namespace troupe
