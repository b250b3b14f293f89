#include "graph/graph.hpp"

#include <algorithm>

namespace troupe {

std::string Node::full_label() const {
  constexpr size_t shown = 3;
  std::string text = origin.place.empty()
                         ? label
                         : fmt::format("{}: step \"{}\", {}", origin.place, origin.step, label);
  for (size_t i = 0; i < std::min(absorbed.size(), shown); ++i) {
    text += (i == 0 ? " (fused with " : ", ") + absorbed[i];
  }
  if (absorbed.size() > shown) text += fmt::format(" and {} more", absorbed.size() - shown);
  return absorbed.empty() ? text : text + ")";
}

ValueId Graph::add_value(std::string value_name, Type type) {
  values.push_back({std::move(value_name), std::move(type)});
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::add_constant(std::string value_name, Constant constant) {
  const ValueId value = add_value(std::move(value_name));
  set_constant(value, std::move(constant));
  return value;
}

void Graph::set_constant(ValueId value, Constant constant) {
  ValueInfo& info = values[value];
  info.type = {Value::Kind::tensor, constant.dtype(), to_dims(constant.shape()), info.type.layout};
  if (info.type.is_small()) {
    constant = Constant(constant.read());
    info.type = Type::holding(constant.read());
  }
  info.constant = std::move(constant);
}

const Constant* Graph::constant(ValueId value) const {
  if (value == no_value) return nullptr;
  const auto& constant = values[value].constant;
  return constant ? &*constant : nullptr;
}

std::vector<const Type*> Graph::input_types(const Node& node) const {
  std::vector<const Type*> types;
  types.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) {
    types.push_back(input == no_value ? nullptr : &type(input));
  }
  types.resize(types.size() - node.captures);
  return types;
}

std::vector<ValueId> append_graph(Graph& graph, const Graph& part, std::span<const ValueId> inputs,
                                  const std::string& prefix) {
  std::vector<ValueId> outer(part.values.size(), no_value);
  for (size_t i = 0; i < part.inputs.size(); ++i) outer[part.inputs[i]] = inputs[i];
  const auto move_out = [&](ValueId value) {
    if (value != no_value && outer[value] == no_value) {
      outer[value] = static_cast<ValueId>(graph.values.size());
      graph.values.emplace_back(part.values[value]).name.insert(0, prefix);
    }
    return value == no_value ? no_value : outer[value];
  };
  for (Node node : part.nodes) {
    std::ranges::transform(node.inputs, node.inputs.begin(), move_out);
    std::ranges::transform(node.outputs, node.outputs.begin(), move_out);
    graph.nodes.push_back(std::move(node));
  }
  std::vector<ValueId> outputs;
  outputs.reserve(part.outputs.size());
  for (const auto& output : part.outputs) outputs.push_back(move_out(output.value));
  return outputs;
}

bool apply_rule(const Op& op, Inference& in) {
  try {
    op.infer(in);
  } catch (const Inference::NotKnownYet&) {
    return false;
  }
  for (const Type& type : in.outputs) {
    if (type.dims) check_limits(type.dtype, *type.dims);
  }
  return true;
}

std::vector<Value> evaluate(const Operator& op, std::span<const Value> inputs,
                            std::span<const Type> outputs) {
  if (op.traits().reads_only_shapes) return {contents_as_tensor(outputs[0])};
  if (op.traits().view) return {inputs[0].tensor().viewed(outputs[0].shape(), outputs[0].layout)};
  std::vector<Value> results;
  for (const Type& type : outputs)
    results.emplace_back(Tensor(type.dtype, type.shape(), type.layout));
  std::vector<const Value*> pointers;
  for (const Value& input : inputs) {
    pointers.push_back(input.kind() == Value::Kind::none ? nullptr : &input);
  }
  ThisThread workers;
  Allocator heap;
  invoke(op, {pointers, results, workers, heap});
  return results;
}

void invoke(const Operator& op, const Invocation& call) {
  const auto filled = [](const Value& output) { return output.tensor().count() != 0; };
  if (op.traits().dynamic || std::ranges::any_of(call.outputs, filled)) op.run(call);
}

}  // namespace troupe
