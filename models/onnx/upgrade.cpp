#include "models/onnx/upgrade.hpp"

#include <array>

namespace troupe {
namespace {

/// An attribute that became an input in opset `since`.
struct Moved {
  std::string_view op;
  int64_t since;
  std::string_view attribute;
  size_t input;
};

constexpr auto moved_attributes = std::to_array<Moved>({
    {"Clip", 11, "min", 1},       {"Clip", 11, "max", 2},
    {"Dropout", 12, "ratio", 1},  {"Pad", 11, "pads", 1},
    {"Pad", 11, "value", 2},      {"ReduceL1", 18, "axes", 1},
    {"ReduceL2", 18, "axes", 1},  {"ReduceLogSum", 18, "axes", 1},
    {"ReduceMax", 18, "axes", 1}, {"ReduceMean", 18, "axes", 1},
    {"ReduceMin", 18, "axes", 1}, {"ReduceProd", 18, "axes", 1},
    {"ReduceSum", 13, "axes", 1}, {"ReduceSumSquare", 18, "axes", 1},
    {"Slice", 10, "starts", 1},   {"Slice", 10, "ends", 2},
    {"Slice", 10, "axes", 3},     {"Split", 13, "split", 1},
    {"Squeeze", 13, "axes", 1},   {"Unsqueeze", 13, "axes", 1},
});

/// Until opset 13, Softmax took everything from its axis on as one row.
std::vector<Node> flatten_softmax(Node node, Graph& graph) {
  const Attribute axis = node.attributes.try_emplace("axis", int64_t{1}).first->second;
  if (const auto* number = std::get_if<int64_t>(&axis); number != nullptr && *number == -1)
    return {node};
  node.attributes.erase("axis");
  const ValueId result = node.outputs[0];
  const auto temporary = [&](const char* role) {
    return graph.add_value(graph.values[result].name + role);
  };
  const Node shape{"Shape", node.label, node.inputs, {temporary("/shape")}};
  const Node flatten{"Flatten", node.label, node.inputs, {temporary("/rows")}, {{"axis", axis}}};
  node.inputs = flatten.outputs;
  node.outputs[0] = temporary("/softmax");
  return {shape,
          flatten,
          node,
          {"Reshape",
           node.label,
           {node.outputs[0], shape.outputs[0]},
           {result},
           {{"allowzero", int64_t{1}}}}};
}

}  // namespace

std::vector<Node> upgrade(Node node, int64_t opset, Graph& graph) {
  for (const Moved& moved : moved_attributes) {
    const auto attribute = node.attributes.find(moved.attribute);
    if (node.type != moved.op || opset >= moved.since || attribute == node.attributes.end())
      continue;
    node.inputs.resize(std::max(node.inputs.size(), moved.input + 1), no_value);
    node.inputs[moved.input] =
        graph.add_constant(attribute->first, Constant(to_tensor(attribute->second)));
    node.attributes.erase(attribute);
  }
  if (node.type == "BatchNormalization" && opset < 9 &&
      AttributeReader(node.attributes).flag("spatial", true)) {
    node.attributes.erase("spatial");
  }
  if ((node.type == "Softmax" || node.type == "LogSoftmax") && opset < 13) {
    return flatten_softmax(std::move(node), graph);
  }
  std::vector<Node> nodes;
  nodes.push_back(std::move(node));
  return nodes;
}

}  // namespace troupe
