#include "graph/ops/registry.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe {

std::span<const OpSpec> all_ops() {
  static const auto specs = [] {
    std::vector<OpSpec> all;
    for (const auto family :
         {algebra_ops,    composite_ops, control_ops,   elementwise_ops, extension_ops,
          generator_ops,  indexing_ops,  matmul_ops,    movement_ops,    normalization_ops,
          random_ops,     recurrent_ops, reduction_ops, resize_ops,      sampling_ops,
          scatter_ops,    sequence_ops,  shape_ops,     signal_ops,      sorting_ops,
          statistics_ops, string_ops,    unfolding_ops, window_ops}) {
      std::ranges::move(family(), std::back_inserter(all));
    }
    std::ranges::sort(all, {}, [](const OpSpec& s) { return std::pair(s.name, s.max_outputs); });
    return all;
  }();
  return specs;
}

const OpSpec* find_op(std::string_view type) {
  const auto found = std::ranges::equal_range(all_ops(), type, {}, &OpSpec::name);
  return found.empty() ? nullptr : &found.front();
}

std::shared_ptr<const Op> make_op(const Node& node) {
  const auto found = std::ranges::equal_range(all_ops(), node.type, {}, &OpSpec::name);
  if (found.empty()) unsupported("operator {} is not supported", node.type);
  const OpSpec* spec =
      node.outputs.size() <= found.front().max_outputs ? &found.front() : &found.back();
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
