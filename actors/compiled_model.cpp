#include "actors/compiled_model.hpp"

#include <fmt/format.h>

#include "actors/runtime.hpp"
#include "graph/passes/passes.hpp"
#include "graph/rows.hpp"

namespace troupe {
namespace {

std::vector<Port> inputs_of(const Graph& graph) {
  std::vector<Port> ports;
  for (const ValueId input : graph.inputs)
    ports.push_back({graph.values[input].name, graph.type(input)});
  return ports;
}

std::vector<Port> outputs_of(const Graph& graph) {
  std::vector<Port> ports;
  for (const auto& [name, value] : graph.outputs) {
    ports.push_back({name, graph.type(value).outline()});
  }
  return ports;
}

Graph optimized(Graph graph, bool fuse) {
  optimize(graph, fuse);
  return graph;
}

}  // namespace

CompiledModel::CompiledModel(Runtime& runtime, Graph graph)
    : name(graph.name),
      inputs(inputs_of(graph)),
      outputs(std::make_shared<const std::vector<Port>>(outputs_of(graph))),
      row_mixer(find_row_mixer(graph)),
      weights(runtime.arena()),
      program(optimized(std::move(graph), runtime.options().fuse),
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
    const auto& [input, type] = inputs[i];
    if (type.admits(values[i])) continue;
    if (values[i].kind() == Value::Kind::none)
      fail("input \"{}\", {}, is missing", input, describe(type));
    fail("input \"{}\" is {}, but must be {}", input, describe(values[i]), describe(type));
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
