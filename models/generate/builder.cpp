#include "models/generate/builder.hpp"

#include "graph/ops/registry.hpp"
#include "graph/rows.hpp"

namespace troupe::generate {

ValueId Builder::input(const std::string& name, const Type& type) {
  for (const ValueId input : graph_.inputs) {
    if (graph_.values[input].name == name) return input;
  }
  return graph_.inputs.emplace_back(graph_.add_value(name, type));
}

ValueId Builder::add(std::string type, std::vector<ValueId> inputs, Attributes attributes) {
  return finish(make_node(std::move(type), std::move(inputs), std::move(attributes)));
}

ValueId Builder::add(std::string type, std::vector<ValueId> inputs, std::shared_ptr<const Op> op) {
  return finish({.type = std::move(type), .inputs = std::move(inputs), .op = std::move(op)});
}

ValueId Builder::finish(Node node) {
  const std::string name = fmt::format("{}_{}", node.type, graph_.values.size());
  node.label = fmt::format("{} \"{}\"", node.type, name);
  node.outputs = {graph_.add_value(name)};
  return graph_.nodes.emplace_back(std::move(node)).outputs[0];
}

ValueId Builder::filled(const Tensor& element, ValueId like, const Ints& rest) {
  const ValueId rows = add("Gather", {add("Shape", {like}), integers({0})});
  const ValueId shape = add("Concat", {rows, integers(rest)}, {{"axis", int64_t{0}}});
  return add("ConstantOfShape", {shape}, {{"value", element.reshaped({1})}});
}

Named Builder::call(const Graph& part, const std::function<ValueId(const ValueInfo&)>& supply,
                    const std::string& prefix) {
  const std::vector<bool> read = inputs_in_use(part);
  std::vector<ValueId> inputs;
  inputs.reserve(read.size());
  for (size_t i = 0; i < read.size(); ++i)
    inputs.push_back(read[i] ? supply(part.values[part.inputs[i]]) : no_value);
  const auto results = append_graph(graph_, part, inputs, prefix);
  Named outputs;
  for (size_t i = 0; i < results.size(); ++i) outputs[part.outputs[i].name] = results[i];
  return outputs;
}

}  // namespace troupe::generate
