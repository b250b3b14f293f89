#include "actors/compiled_model.hpp"

#include <fmt/format.h>

#include <unordered_map>

#include "actors/network.hpp"
#include "actors/runtime.hpp"
#include "graph/parts.hpp"
#include "graph/passes/passes.hpp"
#include "graph/rows.hpp"

namespace troupe {
namespace {

std::vector<Port> inputs_of(const Graph& graph) {
  std::vector<Port> ports;
  for (const bool used : inputs_in_use(graph)) {
    const ValueInfo& input = graph.values[graph.inputs[ports.size()]];
    ports.push_back({input.name, input.type, !used});
  }
  return ports;
}

std::vector<Port> outputs_of(const Graph& graph) {
  std::vector<Port> ports;
  ports.reserve(graph.outputs.size());
  for (const auto& [name, value] : graph.outputs) {
    ports.push_back({name, graph.type(value).outline()});
  }
  return ports;
}

/// Pairs each axis with the first that has the same symbol.
std::vector<std::array<InputAxis, 2>> find_equal_sizes(const std::vector<Port>& inputs) {
  std::vector<std::array<InputAxis, 2>> pairs;
  std::unordered_map<uint64_t, InputAxis> firsts;
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (inputs[input].optional) continue;
    for (size_t axis = 0; const Dim& dim : inputs[input].type.dims.value_or(Dims{})) {
      const InputAxis place{input, axis++};
      const auto [first, added] = firsts.try_emplace(dim.hash(), place);
      if (!added && !dim.is_number()) pairs.push_back({first->second, place});
    }
  }
  return pairs;
}

Graph optimized(Graph graph, const EngineOptions& options) {
  if (graph.splits_batches) split_batches(graph);
  optimize(graph, options.fuse, options.precision == Precision::bf16);
  connect_remote_calls(graph, options.tls);
  return graph;
}

}  // namespace

CompiledModel::CompiledModel(Runtime& runtime, Graph graph)
    : name(graph.name),
      inputs(inputs_of(graph)),
      outputs(std::make_shared<const std::vector<Port>>(outputs_of(graph))),
      equal_sizes(find_equal_sizes(inputs)),
      row_mixer(find_row_mixer(graph)),
      weights(runtime.arena()),
      program(optimized(std::move(graph), runtime.options()),
              {runtime.options().reuse, runtime.options().sequential, runtime.options().threads},
              weights),
      company(runtime.system(), program) {}

std::vector<Value> CompiledModel::arrange(std::vector<Input> given) const {
  std::vector<Value> values(inputs.size());
  for (size_t i = 0; i < given.size(); ++i) {
    size_t position = i;
    if (!given[i].name.empty() && (i >= inputs.size() || inputs[i].name != given[i].name)) {
      position = find_port(inputs, given[i].name, "input");
    }
    if (position >= inputs.size())
      fail("{} inputs were given, but it takes {}", given.size(), inputs.size());
    if (values[position].kind() != Value::Kind::none)
      fail("input \"{}\" is given twice", inputs[position].name);
    values[position] = std::move(given[i].value);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [input, type, optional] = inputs[i];
    if (type.admits(values[i]) || (optional && values[i].kind() == Value::Kind::none)) continue;
    if (values[i].kind() == Value::Kind::none)
      fail("input \"{}\", {}, is missing", input, describe(type));
    fail("input \"{}\" is {}, but must be {}", input, describe(values[i]), describe(type));
  }
  for (const auto& [a, b] : equal_sizes) {
    const Tensor& first = values[a.input].tensor();
    const Tensor& second = values[b.input].tensor();
    if (first.shape()[a.axis] == second.shape()[b.axis]) continue;
    fail(R"(input "{}" is {} and input "{}" is {}, so they disagree on the size "{}")",
         inputs[a.input].name, describe(first), inputs[b.input].name, describe(second),
         to_string(inputs[a.input].type.dims->at(a.axis)));
  }
  return values;
}

size_t find_port(std::span<const Port> ports, std::string_view name, std::string_view kind) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return static_cast<size_t>(found - ports.begin());
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back('"' + port.name + '"');
  fail("there is no {} \"{}\"; the model has {}", kind, name,
       names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
}

}  // namespace troupe
