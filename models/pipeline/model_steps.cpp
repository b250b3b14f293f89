// The `model` and `op` steps.
#include "graph/ops/registry.hpp"
#include "graph/remote.hpp"
#include "graph/rows.hpp"
#include "memory/names.hpp"
#include "models/pipeline/kinds.hpp"
#include "models/pipeline/literal.hpp"

namespace troupe::pipeline {
namespace {

/// A graph with the ports of `graph`, which the process at `address` runs.
Graph remote_graph(const Graph& graph, const Address& address) {
  const Graph typed = normalized(graph);
  Graph remote;
  std::vector<Type> inputs;
  for (const ValueId input : typed.inputs) {
    remote.inputs.push_back(
        remote.add_value(typed.values[input].name, inputs.emplace_back(typed.type(input))));
  }
  std::vector<Type> outputs;
  outputs.reserve(typed.outputs.size());
  for (const auto& output : typed.outputs) outputs.push_back(typed.type(output.value).outline());
  Node& call = remote.nodes.emplace_back(
      RemoteCall(address, fingerprint(graph), inputs, outputs, !find_row_mixer(typed)).node());
  call.inputs = remote.inputs;
  for (const auto& output : typed.outputs) {
    remote.outputs.push_back(
        {output.name, call.outputs.emplace_back(remote.add_value(output.name))});
  }
  return remote;
}

void lower_model(StepBuilder& step) {
  const std::filesystem::path path = step.subject().path();
  const Graph& graph = step.context().load(is_directory(path) ? path / "model.onnx" : path);
  const Item* at = step.option("at");
  if (at == nullptr) return step.include(graph);
  step.include(remote_graph(graph, Address::parse(at->word())));
}

/// YAML writes 1.0 as 1. No operator has an integer attribute of one of these names.
constexpr auto real_attributes = std::to_array<std::string_view>({"activation_alpha",
                                                                  "activation_beta",
                                                                  "alpha",
                                                                  "beta",
                                                                  "bias",
                                                                  "clip",
                                                                  "coefficients",
                                                                  "cubic_coeff_a",
                                                                  "epsilon",
                                                                  "extrapolation_value",
                                                                  "gamma",
                                                                  "high",
                                                                  "intercepts",
                                                                  "lambd",
                                                                  "low",
                                                                  "mean",
                                                                  "momentum",
                                                                  "offset",
                                                                  "scale",
                                                                  "seed",
                                                                  "spatial_scale",
                                                                  "threshold",
                                                                  "weights"});

Attribute read_attribute(const std::string& name, const Item& item) {
  if (name == "value") return literal(item, natural_dtype(item));
  if ((name == "to" || name == "dtype") && !item.as_integer()) {
    return static_cast<int64_t>(parse_dtype(item, item.word()));
  }
  Attribute attribute = item.attribute();
  if (std::ranges::count(real_attributes, name) == 0) return attribute;
  if (const auto* one = std::get_if<int64_t>(&attribute)) return static_cast<float>(*one);
  if (std::holds_alternative<Ints>(attribute)) return to_tensor(attribute).to_vector<float>();
  return attribute;
}

std::vector<std::string> output_names(const StepBuilder& step) {
  const Item* given = step.option("outputs");
  if (given == nullptr && step.subject().text == "TopK") return {"values", "indices"};
  if (given == nullptr) return {"output"};
  std::vector<std::string> names;
  for (const Item& name : given->list()) {
    if (std::ranges::count(names, name.word()) != 0)
      name.reject("\"{}\" is given twice", name.text);
    names.push_back(name.text);
  }
  if (names.empty()) given->reject("it must name at least one output");
  return names;
}

/// Throws if `node`, which reads values of `graph`, is certain to fail.
void check_node(Graph graph, Node node, size_t outputs) {
  for (size_t i = 0; i < outputs; ++i) {
    node.outputs.push_back(graph.add_value(""));
    graph.outputs.push_back({"", node.outputs.back()});
  }
  node.op = make_op(node);
  graph.nodes.push_back(std::move(node));
  normalized(std::move(graph));
}

/// Gives the literals among `operands` the type of the other operands. Where the operator refuses
/// that, whole numbers are indices or sizes: those in lists first, and then all.
void add_literals(StepBuilder& step, const std::vector<Operand>& operands, Node& node,
                  size_t outputs) {
  DType others = DType::undefined;
  for (const ValueId input : node.inputs) {
    const DType dtype = input == no_value ? DType::undefined : step.type(input).dtype;
    if (others == DType::undefined || others == DType::boolean) others = dtype;
  }
  enum class Whole : uint8_t { none, lists, all };
  const auto assign = [&](Whole whole) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const Item& item = *operands[i].item;
      if (!is_literal(item)) continue;
      const DType natural = natural_dtype(item);
      const bool is_number = natural == DType::int64 || natural == DType::float32;
      const bool keeps =
          whole == Whole::all || (whole == Whole::lists && item.kind == Item::Kind::list);
      const bool follows = is_number && !keeps && (is_floating(others) || is_integer(others));
      node.inputs[i] = step.constant(literal(item, follows ? others : natural));
    }
  };
  for (const Whole whole : {Whole::none, Whole::lists, Whole::all}) {
    try {
      assign(whole);
      return check_node(step.graph(), node, outputs);
    } catch (const Error&) {
      continue;
    }
  }
  assign(Whole::none);
}

void lower_op(StepBuilder& step) {
  const Item& subject = step.subject();
  Node node{.type = subject.word()};
  if (const Item* with = step.option("with")) {
    with->require_map();
    for (size_t i = 0; i < with->keys.size(); ++i) {
      node.attributes[with->keys[i].text] = read_attribute(with->keys[i].text, with->items[i]);
    }
  }
  const auto names = output_names(step);
  if (node.type == "Constant" && node.attributes.size() == 1) {
    return step.output(names[0], step.constant(to_tensor(node.attributes.begin()->second)));
  }
  if (find_op(node.type) == nullptr) {
    std::vector<std::string_view> known;
    for (const OpSpec& spec : all_ops()) known.push_back(spec.name);
    subject.reject("unknown operator \"{}\"{}", node.type, suggest(node.type, known));
  }

  const auto operands = step.operands();
  for (const auto& [item, iterated] : operands) {
    if (item->kind == Item::Kind::map) item->reject("an operator takes its inputs as a list");
    ValueId& input = node.inputs.emplace_back(no_value);
    if (item->kind == Item::Kind::null || is_literal(*item)) continue;
    input = step.read(step.context().steps.find_one(*item), iterated);
    if (iterated) input = step.item_of(input);
  }
  if (std::ranges::any_of(operands, [](const Operand& o) { return is_literal(*o.item); })) {
    add_literals(step, operands, node, names.size());
  }
  const auto results = step.add(std::move(node), names.size());
  if (step.graph().nodes.back().as<Control>() != nullptr) {
    subject.reject(R"({} needs subgraphs; use "when" or "each", or put it in a model)",
                   subject.text);
  }
  for (size_t i = 0; i < names.size(); ++i) step.output(names[i], results[i]);
}

}  // namespace

StepKind model_step() { return {"model", {"at"}, lower_model}; }

StepKind op_step() { return {"op", {"with", "outputs"}, lower_op}; }

}  // namespace troupe::pipeline
