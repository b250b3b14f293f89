#include "models/onnx/rewrite.hpp"

#include <google/protobuf/unknown_field_set.h>

#include <map>

#include "memory/check.hpp"
#include "memory/limits.hpp"

namespace troupe {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

/// One call of a function: what the names in its body stand for.
class Call {
 public:
  Call(const onnx::NodeProto& caller, const onnx::FunctionProto& function, std::string prefix)
      : prefix_(std::move(prefix)) {
    if (caller.input_size() > function.input_size() ||
        caller.output_size() > function.output_size()) {
      fail("function {} is called with too many inputs or outputs", function.name());
    }
    for (int i = 0; i < function.input_size(); ++i) {
      arguments_[function.input(i)] = i < caller.input_size() ? caller.input(i) : "";
    }
    // Attributes with defaults came after the version of ONNX that this is built with.
    constexpr int defaults_field = 11;
    for (int i = 0; i < function.unknown_fields().field_count(); ++i) {
      const auto& field = function.unknown_fields().field(i);
      onnx::AttributeProto attribute;
      if (field.number() == defaults_field &&
          field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
          attribute.ParseFromString(field.length_delimited())) {
        attributes_[attribute.name()] = attribute;
      }
    }
    for (const auto& attribute : caller.attribute()) attributes_[attribute.name()] = attribute;
  }

  [[nodiscard]] std::string outer_name(const std::string& name) const {
    const auto argument = arguments_.find(name);
    if (argument != arguments_.end()) return argument->second;
    return name.empty() ? name : prefix_ + name;
  }

  /// Returns the bytes of the attributes that it copied in.
  size_t bind(onnx::NodeProto& node) const {
    if (!node.name().empty()) node.set_name(prefix_ + node.name());
    for (std::string& input : *node.mutable_input()) input = outer_name(input);
    for (std::string& output : *node.mutable_output()) output = outer_name(output);
    size_t bytes = 0;
    for (int i = node.attribute_size(); i-- > 0 && bytes <= limits::inlined_bytes;) {
      onnx::AttributeProto& attribute = *node.mutable_attribute(i);
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) bytes += bind(*attribute.mutable_g());
      } else if (const auto given = attributes_.find(attribute.ref_attr_name());
                 given != attributes_.end()) {
        const std::string name = attribute.name();
        (attribute = given->second).set_name(name);
        bytes += attribute.ByteSizeLong();
      } else {
        node.mutable_attribute()->DeleteSubrange(i, 1);
      }
    }
    return bytes;
  }

 private:
  size_t bind(onnx::GraphProto& graph) const {
    const auto rename = [&](auto& named) {
      for (auto& item : named) item.set_name(outer_name(item.name()));
    };
    rename(*graph.mutable_input());
    rename(*graph.mutable_output());
    rename(*graph.mutable_initializer());
    size_t bytes = 0;
    for (auto& node : *graph.mutable_node())
      bytes += bytes <= limits::inlined_bytes ? bind(node) : 0;
    return bytes;
  }

  std::string prefix_;
  std::map<std::string, std::string> arguments_;
  std::map<std::string, onnx::AttributeProto> attributes_;
};

class Inliner {
 public:
  explicit Inliner(const onnx::ModelProto& model) {
    for (const auto& function : model.functions())
      functions_[{function.domain(), function.name()}] = &function;
  }

  void expand(onnx::GraphProto& graph, size_t depth) {
    Nodes nodes;
    nodes.Swap(graph.mutable_node());
    for (auto& node : nodes) append(std::move(node), *graph.mutable_node(), depth);
  }

 private:
  void append(onnx::NodeProto node, Nodes& nodes, size_t depth) {
    if (depth > limits::function_depth) {
      unsupported("functions may call one another only {} deep, and never themselves",
                  limits::function_depth);
    }
    if (++nodes_ > limits::inlined_nodes || bytes_ > limits::inlined_bytes) {
      unsupported("its functions come to more than {} nodes or {}", limits::inlined_nodes,
                  format_bytes(limits::inlined_bytes));
    }
    const auto found = functions_.find({node.domain(), node.op_type()});
    if (found == functions_.end()) {
      for (auto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) expand(*attribute.mutable_g(), depth + 1);
      }
      return nodes.Add(std::move(node));
    }
    const onnx::FunctionProto& function = *found->second;
    const Call call(node, function, fmt::format("{}#{}/", function.name(), ++calls_));
    for (onnx::NodeProto inner : function.node()) {
      bytes_ += inner.ByteSizeLong();
      bytes_ += call.bind(inner);
      append(std::move(inner), nodes, depth + 1);
    }
    for (int i = 0; i < node.output_size(); ++i) {
      if (node.output(i).empty()) continue;
      onnx::NodeProto& result = *nodes.Add();
      result.set_op_type("Identity");
      result.add_input(call.outer_name(function.output(i)));
      result.add_output(node.output(i));
    }
  }

  std::map<std::pair<std::string, std::string>, const onnx::FunctionProto*> functions_;
  size_t calls_ = 0;
  size_t nodes_ = 0;
  size_t bytes_ = 0;
};

void unbatch(onnx::NodeProto& scan) {
  if (!scan.input(0).empty()) unsupported("Scan of opset 8 is not supported with sequence_lens");
  scan.mutable_input()->DeleteSubrange(0, 1);
  onnx::GraphProto body;
  onnx::NodeProto& inner = *body.add_node() = scan;
  for (auto& attribute : *inner.mutable_attribute()) {
    if (attribute.name() == "directions") attribute.set_name("scan_input_directions");
  }
  for (int i = 0; i < inner.input_size(); ++i) {
    body.add_input()->set_name(*inner.mutable_input(i) += fmt::format("/row in {}", i));
  }
  for (int i = 0; i < inner.output_size(); ++i) {
    body.add_output()->set_name(*inner.mutable_output(i) += fmt::format("/row out {}", i));
  }
  scan.clear_attribute();
  onnx::AttributeProto& count = *scan.add_attribute();
  count.set_name("num_scan_inputs");
  count.set_type(onnx::AttributeProto::INT);
  count.set_i(scan.input_size());
  onnx::AttributeProto& graph = *scan.add_attribute();
  graph.set_name("body");
  *graph.mutable_g() = std::move(body);
}

}  // namespace

void inline_functions(onnx::ModelProto& model) {
  if (model.functions_size() != 0) Inliner(model).expand(*model.mutable_graph(), 0);
}

void unbatch_scans(onnx::GraphProto& graph) {
  for (auto& node : *graph.mutable_node()) {
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) unbatch_scans(*attribute.mutable_g());
    }
    if (node.op_type() == "Scan" && node.input_size() != 0) unbatch(node);
  }
}

}  // namespace troupe
