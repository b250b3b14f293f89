#include "graph/ops/registry.hpp"

#include <fmt/format.h>

#include <map>

namespace troupe {

const OpSpec* find_op(std::string_view type) {
  static const auto specs = [] {
    std::map<std::string_view, OpSpec> all;
    for (const auto family :
         {composite_ops, control_ops, elementwise_ops, extension_ops, generator_ops, indexing_ops,
          matmul_ops, movement_ops, normalization_ops, reduction_ops, sequence_ops, shape_ops,
          window_ops}) {
      for (const OpSpec& spec : family()) all.emplace(spec.name, spec);
    }
    return all;
  }();
  const auto found = specs.find(type);
  return found == specs.end() ? nullptr : &found->second;
}

std::shared_ptr<const Op> make_op(const Node& node) {
  const OpSpec* spec = find_op(node.type);
  if (spec == nullptr) unsupported("operator {} is not supported", node.type);
  const size_t inputs = node.inputs.size() - node.captures;
  if (inputs > spec->max_inputs) {
    fail("it has {} inputs, but takes at most {}", inputs, spec->max_inputs);
  }
  // The inputs of an operator that takes any number are all required, but for a control's.
  const bool variadic = spec->max_inputs == OpSpec::any && spec->required_inputs != 0;
  for (size_t i = 0; i < std::max(spec->required_inputs, variadic ? inputs : 0); ++i) {
    if (i >= inputs || node.inputs[i] == no_value) fail("input {} is missing", i + 1);
  }
  if (node.outputs.size() > spec->max_outputs) {
    unsupported("it has {} outputs, but only {} can be given", node.outputs.size(),
                spec->max_outputs);
  }
  AttributeReader attributes(node.attributes);
  auto op = spec->make(attributes);
  if (const auto unread = attributes.unread(); !unread.empty()) {
    unsupported("attribute{} \"{}\" {} not supported", unread.size() > 1 ? "s" : "",
                fmt::join(unread, "\", \""), unread.size() > 1 ? "are" : "is");
  }
  return op;
}

Node make_node(std::string type, std::vector<ValueId> inputs, Attributes attributes) {
  Node node{
      .type = std::move(type), .inputs = std::move(inputs), .attributes = std::move(attributes)};
  node.op = make_op(node);
  return node;
}

}  // namespace troupe
