#include "models/onnx/importer.hpp"

#include <map>
#include <unordered_map>

#include "graph/ops/registry.hpp"
#include "graph/passes/editor.hpp"
#include "models/onnx/rewrite.hpp"
#include "models/onnx/upgrade.hpp"

namespace troupe {
namespace {

/// Everything that is wrong with a model. Nodes with the same fault share a line.
class Problems {
 public:
  void add(const std::string& place, const Error& error) {
    const auto [entry, added] = index_.try_emplace(error.what(), lines_.size());
    if (added) lines_.push_back({place, error});
    ++lines_[entry->second].count;
  }

  /// Runs `step`, and notes what it throws.
  template <class Step>
  void attempt(const std::string& place, const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      add(place, error);
    }
  }

  [[nodiscard]] std::vector<Error> errors(const std::string& file) const {
    std::vector<Error> errors;
    for (const auto& [place, error, count] : lines_) {
      const std::string others = count > 1 ? fmt::format(" and {} more", count - 1) : "";
      errors.push_back(error.within(place + others).within(file));
    }
    return errors;
  }

 private:
  struct Line {
    std::string place;
    Error error;
    size_t count = 0;
  };

  std::vector<Line> lines_;
  std::map<std::string, size_t> index_;
};

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

Type import_type(const onnx::TypeProto& proto) {
  if (proto.has_optional_type()) return {};
  if (proto.has_map_type()) return {Value::Kind::map};
  if (proto.has_sequence_type()) {
    return {Value::Kind::sequence, import_type(proto.sequence_type().elem_type()).dtype};
  }
  if (!proto.has_tensor_type()) unsupported("its type is missing or is not supported");
  Type type = Type::tensor(dtype_from_onnx(proto.tensor_type().elem_type()), std::nullopt);
  if (!proto.tensor_type().has_shape()) return type;
  Dims dims;
  // Every named size is a symbol of its own, as exporters give one name to sizes that differ.
  for (const auto& dim : proto.tensor_type().shape().dim()) {
    dims.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value()
                                                               : Dim::size(dim.dim_param()));
  }
  check_limits(type.dtype, dims);
  type.dims = std::move(dims);
  return type;
}

struct Context {
  TensorReader& tensors;
  int64_t opset;
  Problems problems;
};

/// Imports one graph. A name that it does not define is captured from the enclosing graph.
class GraphImporter {
 public:
  GraphImporter(Context& context, const onnx::GraphProto& proto, GraphImporter* outer)
      : context_(context), outer_(outer), depth_(outer != nullptr ? outer->depth_ + 1 : 0) {
    if (depth_ > limits::subgraph_depth)
      unsupported("subgraphs may nest only {} deep", limits::subgraph_depth);
    Problems& problems = context.problems;
    for (const auto& tensor : proto.initializer()) {
      problems.attempt("initializer \"" + tensor.name() + '"', [&] {
        const ValueId value = define(tensor.name());
        graph.set_constant(value, context.tensors.read(tensor));
      });
    }
    for (const auto& sparse : proto.sparse_initializer()) {
      problems.attempt("initializer \"" + sparse.values().name() + '"', [&] {
        const ValueId value = define(sparse.values().name());
        graph.set_constant(value, context.tensors.read(sparse));
      });
    }
    // Older files list their initializers among their inputs.
    const auto initializers = static_cast<ValueId>(graph.values.size());
    for (const auto& input : proto.input()) {
      const auto known = names_.find(input.name());
      if (known != names_.end() && known->second < initializers) continue;
      problems.attempt("input \"" + input.name() + '"', [&] {
        graph.inputs.push_back(define(input.name()));
        if (outer == nullptr) graph.values.back().type = import_type(input.type());
      });
    }
    // Names come first, as not every file lists its nodes in order.
    std::vector<Node> nodes;
    for (const auto& node : proto.node()) nodes.push_back(declare(node));
    for (int i = 0; i < proto.node_size(); ++i) {
      Node& node = nodes[static_cast<size_t>(i)];
      problems.attempt(std::string(node.label),
                       [&] { import_node(proto.node(i), std::move(node)); });
    }
    for (const auto& output : proto.output()) {
      problems.attempt("output \"" + output.name() + '"',
                       [&] { graph.outputs.push_back({output.name(), find(output.name())}); });
    }
    problems.attempt("the graph", [&] { tidy(graph); });
  }

  Graph graph;

 private:
  ValueId define(const std::string& name) {
    const ValueId value = graph.add_value(name);
    if (!name.empty() && !names_.emplace(name, value).second) fail("\"{}\" is defined twice", name);
    return value;
  }

  ValueId find(const std::string& name) {
    if (const auto known = names_.find(name); known != names_.end()) return known->second;
    if (outer_ == nullptr || name.empty()) fail("nothing defines \"{}\"", name);
    const ValueId captured = outer_->find(name);
    return captures_[captured] = define(name);
  }

  Node declare(const onnx::NodeProto& proto) {
    const std::string type =
        is_standard(proto.domain()) ? proto.op_type() : proto.domain() + "." + proto.op_type();
    const std::string& name =
        proto.name().empty() && proto.output_size() != 0 ? proto.output(0) : proto.name();
    Node node{type, fmt::format("{} \"{}\"", type, name)};
    // An omitted output at the end need not be computed, unless its place gives the others meaning.
    int outputs = proto.output_size();
    const OpSpec* spec = find_op(type);
    while (spec != nullptr && spec->max_outputs != OpSpec::any && outputs > 0 &&
           proto.output(outputs - 1).empty())
      --outputs;
    for (int i = 0; i < outputs; ++i) {
      node.outputs.push_back(static_cast<ValueId>(graph.values.size()));
      context_.problems.attempt(node.label, [&] { define(proto.output(i)); });
    }
    return node;
  }

  void import_node(const onnx::NodeProto& proto, Node node) {
    if (node.outputs.empty()) fail("it has no outputs");
    if (node.type == "Constant") return import_constant(proto, node);
    if (find_op(current_name(node.type)) == nullptr) {
      // Its subgraphs may hold more that the user should hear of.
      for (const auto& attribute : proto.attribute()) {
        if (attribute.has_g()) GraphImporter(context_, attribute.g(), this);
      }
      unsupported("operator {} is not supported", node.type);
    }
    for (const auto& input : proto.input())
      node.inputs.push_back(input.empty() ? no_value : find(input));
    while (!node.inputs.empty() && node.inputs.back() == no_value) node.inputs.pop_back();
    std::map<std::string, const onnx::GraphProto*> subgraphs;
    for (const auto& attribute : proto.attribute()) {
      if (attribute.has_g()) {
        subgraphs[attribute.name()] = &attribute.g();
      } else if (!attribute.has_tp()) {  // An empty optional needs no type.
        node.attributes[attribute.name()] = import_attribute(attribute);
      }
    }
    for (Node& part : upgrade(std::move(node), context_.opset, graph)) {
      part.op = make_op(part);
      if (const auto* control = part.as<Control>()) import_subgraphs(part, *control, subgraphs);
      graph.nodes.push_back(std::move(part));
    }
    if (!subgraphs.empty())
      unsupported("attribute \"{}\" is not supported", subgraphs.begin()->first);
  }

  void import_constant(const onnx::NodeProto& proto, const Node& node) {
    if (node.outputs.size() != 1 || proto.attribute_size() != 1)
      fail("it must have one value and one output");
    const auto& value = proto.attribute(0);
    if (value.has_sparse_tensor()) {
      return graph.set_constant(node.outputs[0], context_.tensors.read(value.sparse_tensor()));
    }
    graph.set_constant(node.outputs[0], value.has_t()
                                            ? context_.tensors.read(value.t())
                                            : Constant(to_tensor(import_attribute(value))));
  }

  /// Takes the control's subgraphs out of `protos`.
  void import_subgraphs(Node& node, const Control& control,
                        std::map<std::string, const onnx::GraphProto*>& protos) {
    std::deque<GraphImporter> importers;
    std::set<ValueId> captured;
    for (const std::string& name : control.subgraph_names()) {
      const auto proto = protos.extract(name);
      if (!proto) fail("attribute \"{}\" is missing", name);
      GraphImporter& importer = importers.emplace_back(context_, *proto.mapped(), this);
      importer.graph.name = name;
      for (const auto& capture : importer.captures_) captured.insert(capture.first);
    }
    node.captures = captured.size();
    node.inputs.insert(node.inputs.end(), captured.begin(), captured.end());
    for (GraphImporter& importer : importers) {
      for (const ValueId value : captured) {
        const auto inner = importer.captures_.find(value);
        importer.graph.inputs.push_back(
            inner != importer.captures_.end() ? inner->second : importer.graph.add_value(""));
      }
      node.subgraphs.push_back(std::move(importer.graph));
    }
  }

  Attribute import_attribute(const onnx::AttributeProto& proto) {
    using Kind = onnx::AttributeProto;
    switch (proto.type()) {
      case Kind::INT: return proto.i();
      case Kind::FLOAT: return proto.f();
      case Kind::STRING: return proto.s();
      case Kind::TENSOR: return context_.tensors.read(proto.t()).read();
      case Kind::INTS: return Ints(proto.ints().begin(), proto.ints().end());
      case Kind::FLOATS: return std::vector(proto.floats().begin(), proto.floats().end());
      case Kind::STRINGS: return std::vector(proto.strings().begin(), proto.strings().end());
      default: unsupported("attribute \"{}\" has a type that is not supported", proto.name());
    }
  }

  Context& context_;
  GraphImporter* outer_;
  size_t depth_;
  std::unordered_map<std::string, ValueId> names_;
  /// From a value of the enclosing graph to the input that stands for it here.
  std::map<ValueId, ValueId> captures_;
};

}  // namespace

Graph import_model(const onnx::ModelProto& model, const std::string& name, TensorReader& tensors) {
  Context context{tensors, newest_opset};
  for (const auto& opset : model.opset_import()) {
    if (is_standard(opset.domain())) context.opset = opset.version();
  }
  if (context.opset > newest_opset) {
    unsupported("{}: it uses opset {}, but Troupe reads opsets up to {}", name, context.opset,
                newest_opset);
  }
  std::optional<onnx::ModelProto> rewritten;
  try {
    if (model.functions_size() != 0 || context.opset == 8)
      inline_functions(rewritten.emplace(model));
    if (context.opset == 8) unbatch_scans(*rewritten->mutable_graph());
  } catch (const Error& error) {
    throw error.within(name);
  }
  GraphImporter importer(context, rewritten ? rewritten->graph() : model.graph(), nullptr);
  throw_if_any(context.problems.errors(name));
  if (importer.graph.outputs.empty()) fail("{}: the model has no outputs", name);
  importer.graph.name = name;
  return std::move(importer.graph);
}

}  // namespace troupe
