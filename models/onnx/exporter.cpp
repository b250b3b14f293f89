#include "models/onnx/exporter.hpp"

#include <onnx/onnx_pb.h>

#include <unordered_set>

#include "graph/ops/registry.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

constexpr size_t largest_file = INT32_MAX;

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int32_t>(tensor.dtype()));
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
  if (tensor.dtype() != DType::string) return proto.set_raw_data(tensor.data(), tensor.bytes());
  for (int64_t i = 0; i < tensor.count(); ++i)
    proto.add_string_data(std::string(tensor.string_at(i)));
}

void write_attribute(const Attribute& attribute, onnx::AttributeProto& proto) {
  using Kind = onnx::AttributeProto;
  constexpr std::array kinds{Kind::INT,    Kind::FLOAT,   Kind::STRING, Kind::INTS,
                             Kind::FLOATS, Kind::STRINGS, Kind::TENSOR};
  static_assert(kinds.size() == std::variant_size_v<Attribute>);
  proto.set_type(kinds[attribute.index()]);
  if (const auto* value = std::get_if<int64_t>(&attribute)) proto.set_i(*value);
  if (const auto* value = std::get_if<float>(&attribute)) proto.set_f(*value);
  if (const auto* value = std::get_if<std::string>(&attribute)) proto.set_s(*value);
  if (const auto* value = std::get_if<Tensor>(&attribute)) write_tensor(*value, *proto.mutable_t());
  if (const auto* list = std::get_if<Ints>(&attribute)) {
    proto.mutable_ints()->Add(list->begin(), list->end());
  }
  if (const auto* list = std::get_if<std::vector<float>>(&attribute)) {
    proto.mutable_floats()->Add(list->begin(), list->end());
  }
  if (const auto* list = std::get_if<std::vector<std::string>>(&attribute)) {
    proto.mutable_strings()->Add(list->begin(), list->end());
  }
}

/// `named` are the sizes whose names mean something outside the graph.
void write_type(const Type& type, const Dims& named, onnx::ValueInfoProto& info) {
  if (type.dtype == DType::undefined || type.kind == Value::Kind::map) return;
  onnx::TypeProto* proto = info.mutable_type();
  if (type.kind == Value::Kind::sequence)
    proto = proto->mutable_sequence_type()->mutable_elem_type();
  auto& tensor = *proto->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int32_t>(type.dtype));
  if (!type.dims) return;
  auto& shape = *tensor.mutable_shape();
  for (const Dim& dim : *type.dims) {
    auto& size = *shape.add_dim();
    if (dim.is_number()) {
      size.set_dim_value(dim.number());
    } else if (std::ranges::count(named, dim) != 0 && to_string(dim) != "?") {
      size.set_dim_param(to_string(dim));
    }
  }
}

/// Whether the node needs something that opset 19 added. More runtimes read opset 18 whole.
bool needs_opset_19(const Graph& graph, const Node& node) {
  const auto mode_is = [&](const char* name, std::string_view mode) {
    return AttributeReader(node.attributes).find<std::string>(name) == mode;
  };
  return node.type == "DeformConv" ||
         (node.type == "Equal" && graph.type(node.input(0)).dtype == DType::string) ||
         (node.type == "AveragePool" && node.attributes.contains("dilations")) ||
         (node.type == "Pad" && mode_is("mode", "wrap")) ||
         (node.type == "Resize" &&
          mode_is("coordinate_transformation_mode", "half_pixel_symmetric")) ||
         node.attributes.contains("saturate") ||
         std::ranges::any_of(node.subgraphs, [](const Graph& subgraph) {
           return std::ranges::any_of(subgraph.nodes,
                                      [&](const Node& n) { return needs_opset_19(subgraph, n); });
         });
}

class Writer {
 public:
  explicit Writer(Graph graph) {
    tidy(graph);
    Graph typed = graph;
    normalize(typed);
    Dims named;
    std::vector<std::string> inputs;
    for (const ValueId input : graph.inputs) {
      std::ranges::copy(graph.type(input).dims.value_or(Dims{}), std::back_inserter(named));
      inputs.push_back(unique(graph.values[input].name));
      auto& info = *model_.mutable_graph()->add_input();
      info.set_name(inputs.back());
      write_type(graph.type(input), named, info);
    }
    std::vector<std::string> outputs;
    for (const auto& [name, value] : graph.outputs) {
      const bool is_input =
          graph.values[value].name == name && std::ranges::count(graph.inputs, value) != 0;
      if (!taken_.insert(name).second && !is_input) {
        fail("\"{}\" names both an input and an output, which ONNX does not allow", name);
      }
      outputs.push_back(name);
    }
    write_graph(graph, inputs, outputs, *model_.mutable_graph());
    for (int i = 0; const auto& output : typed.outputs) {
      write_type(typed.type(output.value), named, *model_.mutable_graph()->mutable_output(i++));
    }

    const auto is_new = [&](const Node& node) { return needs_opset_19(typed, node); };
    opsets_[""] = std::ranges::any_of(typed.nodes, is_new) ? 19 : 18;
    model_.set_ir_version(opsets_[""] == 19 ? 9 : 8);
    model_.set_producer_name("troupe");
    for (const auto& [domain, version] : opsets_) {
      auto& opset = *model_.add_opset_import();
      opset.set_domain(domain);
      opset.set_version(version);
    }
  }

  [[nodiscard]] std::string bytes() const {
    check_size(model_.ByteSizeLong());
    return model_.SerializeAsString();
  }

 private:
  static void check_size(size_t bytes) {
    if (bytes > largest_file)
      unsupported("it is over 2 GB, which is more than one ONNX file holds");
  }

  std::string unique(const std::string& wanted) {
    std::string name = wanted;
    while (name.empty() || !taken_.insert(name).second)
      name = fmt::format("{}#{}", wanted, ++renamed_);
    return name;
  }

  void write_graph(const Graph& graph, const std::vector<std::string>& inputs,
                   const std::vector<std::string>& outputs, onnx::GraphProto& proto) {
    proto.set_name(unique("graph"));
    std::vector<std::string> names(graph.values.size());
    for (size_t i = 0; i < inputs.size(); ++i) names[graph.inputs[i]] = inputs[i];
    const auto name_of = [&](ValueId value) -> std::string {
      if (value == no_value || !names[value].empty()) return value == no_value ? "" : names[value];
      names[value] = unique(graph.values[value].name);
      if (const Constant* constant = graph.constant(value)) {
        if (constant->dtype() != DType::string)
          bytes_ += byte_size(constant->dtype(), constant->shape());
        check_size(bytes_);
        auto& tensor = *proto.add_initializer();
        tensor.set_name(names[value]);
        write_tensor(constant->read(), tensor);
      }
      return names[value];
    };
    for (const Node& node : graph.nodes) {
      std::vector<std::string> read;
      std::ranges::transform(node.inputs, std::back_inserter(read), name_of);
      onnx::NodeProto& written = *proto.add_node();
      write_node(node, read, written);
      for (const ValueId output : node.outputs) written.add_output(name_of(output));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      proto.add_output()->set_name(outputs[i]);
      const std::string value = name_of(graph.outputs[i].value);
      if (value == outputs[i]) continue;
      onnx::NodeProto& copy = *proto.add_node();
      copy.set_op_type("Identity");
      copy.add_input(value);
      copy.add_output(outputs[i]);
    }
  }

  void write_node(const Node& node, std::span<const std::string> inputs, onnx::NodeProto& proto) {
    if (find_op(node.type) == nullptr)
      unsupported("{}: ONNX has no such operator", node.full_label());
    const size_t dot = node.type.rfind('.');
    proto.set_op_type(node.type.substr(dot + 1));
    proto.set_name(
        unique(node.origin.step.empty() ? node.label : node.origin.step + ": " + node.label));
    if (dot != std::string::npos) {
      proto.set_domain(node.type.substr(0, dot));
      opsets_[proto.domain()] = proto.domain() == "ai.onnx.ml" ? 3 : 1;
    }
    for (const std::string& input : inputs.first(inputs.size() - node.captures))
      proto.add_input(input);
    for (const auto& [name, attribute] : node.attributes) {
      auto& written = *proto.add_attribute();
      written.set_name(name);
      write_attribute(attribute, written);
    }
    for (size_t i = 0; i < node.subgraphs.size(); ++i) {
      auto& written = *proto.add_attribute();
      written.set_name(node.as<Control>()->subgraph_names()[i]);
      written.set_type(onnx::AttributeProto::GRAPH);
      write_subgraph(node.subgraphs[i], inputs.last(node.captures), *written.mutable_g());
    }
  }

  void write_subgraph(Graph graph, std::span<const std::string> captured, onnx::GraphProto& proto) {
    tidy(graph);
    std::vector<std::string> inputs;
    for (const ValueId input :
         std::span(graph.inputs).first(graph.inputs.size() - captured.size())) {
      proto.add_input()->set_name(inputs.emplace_back(unique(graph.values[input].name)));
    }
    inputs.insert(inputs.end(), captured.begin(), captured.end());
    std::vector<std::string> outputs;
    outputs.reserve(graph.outputs.size());
    for (const auto& output : graph.outputs) outputs.push_back(unique(output.name));
    write_graph(graph, inputs, outputs, proto);
  }

  onnx::ModelProto model_;
  std::map<std::string, int64_t> opsets_;
  std::unordered_set<std::string> taken_;
  size_t renamed_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

std::string write_onnx(Graph graph) {
  const std::string name = graph.name;
  try {
    return Writer(std::move(graph)).bytes();
  } catch (const Error& error) {
    throw error.within(name);
  }
}

}  // namespace troupe
