#include "models/pipeline/step.hpp"

#include "graph/ops/registry.hpp"
#include "graph/parts.hpp"
#include "memory/names.hpp"
#include "models/pipeline/controls.hpp"
#include "models/pipeline/literal.hpp"

namespace troupe::pipeline {
namespace {

/// Gives `origin` to a node that has none, and to those in its subgraphs.
void stamp(Node& node, const Origin& origin) {
  if (node.origin.step.empty()) node.origin = origin;
  for (Graph& subgraph : node.subgraphs) {
    for (Node& inner : subgraph.nodes) stamp(inner, {node.origin.step, ""});
  }
}

/// Puts the steps and values of an included graph under the step that includes it.
void nest(Graph& graph, const std::string& step, const std::string& prefix) {
  for (ValueInfo& value : graph.values) {
    if (!value.name.empty()) value.name.insert(0, prefix);
  }
  for (Node& node : graph.nodes) {
    if (!node.origin.step.empty()) node.origin.step.insert(0, step + "/");
    for (Graph& subgraph : node.subgraphs) nest(subgraph, step, prefix);
  }
}

const Node* find_node(const Graph& graph, const std::function<bool(const Node&)>& matches) {
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (matches(node)) return &node;
    for (const Graph& subgraph : node.subgraphs) {
      if (const Node* found = find_node(subgraph, matches)) return found;
    }
  }
  return nullptr;
}

std::vector<std::string_view> names_of(const std::vector<Socket>& sockets) {
  std::vector<std::string_view> names;
  for (const Socket& socket : sockets) {
    const std::string& name = socket.group.empty() ? socket.name : socket.group;
    if (names.empty() || names.back() != name) names.push_back(name);
  }
  return names;
}

}  // namespace

StepBuilder::StepBuilder(const Context& context, const Item& item, Origin origin)
    : context_(context),
      item_(item),
      in_(item.find("in")),
      each_(item.find("each")),
      prefix_(origin.step + "/"),
      step_{.name = origin.step, .origin = std::move(origin)} {
  step_.body.graph.name = *item.file;
}

void StepBuilder::build(const StepKind& kind) {
  subject_ = item_.find(kind.name);
  step_.summary = kind.name;
  if (!subject_->text.empty()) step_.summary += ": " + subject_->text;
  kind.lower(*this);
  if (const Item* names = option("out")) keep_outputs(*names);
}

Step StepBuilder::lower(const StepKind& kind) && {
  build(kind);
  if (each_ != nullptr) repeat_for_each();
  return std::move(*this).finish();
}

Step StepBuilder::lower_member(const Item& item, const StepKind& kind, size_t number,
                               std::vector<ValueId>& inputs) {
  StepBuilder member(context_, item, {step_.origin.step, ""});
  member.step_.body.graph.name =
      fmt::format("{}: step \"{}\", member {}", item.place(), step_.name, number);
  member.prefix_ = fmt::format("{}{}/", prefix_, number);
  member.items_ = items_;
  member.each_ = each_;
  if (member.in_ == nullptr) member.in_ = in_;
  member.build(kind);
  stacks_ = stacks_ || member.stacks_;
  for (size_t i = 0; i < member.iterated_.size(); ++i) {
    inputs.push_back(read(member.step_.body.sources[i], member.iterated_[i]));
  }
  return std::move(member).finish();
}

Step StepBuilder::finish() && {
  const Graph typed = normalized(graph());
  for (size_t i = 0; i < step_.outputs.size(); ++i) {
    step_.outputs[i].type = typed.type(typed.outputs[i].value).outline();
  }
  return std::move(step_);
}

void StepBuilder::keep_outputs(const Item& names) {
  const auto outputs = std::exchange(step_.outputs, {});
  const auto values = std::exchange(step_.body.graph.outputs, {});
  std::vector<std::string_view> known;
  for (const Step::Output& other : outputs) {
    known.push_back(other.name);
    withhold(other.name, "its \"out\" leaves that out");
  }
  for (const Item& name : names.list()) {
    const auto found = std::ranges::find(known, name.word());
    if (found == known.end()) {
      name.reject("there is no output \"{}\"{}", name.text, suggest(name.text, known));
    }
    output(name.text, values[static_cast<size_t>(found - known.begin())].value);
  }
  if (step_.outputs.empty()) names.reject("it must name at least one output");
}

void StepBuilder::repeat_for_each() {
  if (std::ranges::count(iterated_, true) == 0) each_->reject("the step reads none of these");
  for (size_t i = 0; stacks_ && i < step_.outputs.size(); ++i) {
    const ValueId item = graph().outputs[i].value;
    const ValueId row = add("Unsqueeze", {item, constant(Tensor::of<int64_t>({1}, {0}))});
    step_.body.graph.outputs[i].value = row;
  }
  Node node{.type = "Each", .label = "each"};
  node.op = std::make_shared<const InParts>(normalized(graph()), iterated_, false);
  const Graph& body = node.subgraphs.emplace_back(std::exchange(step_.body.graph, {}));
  Graph& outer = step_.body.graph;
  outer.name = body.name;
  outer.outputs = body.outputs;
  for (const Source source : step_.body.sources) {
    outer.inputs.push_back(
        outer.add_value(context_.steps.name_of(source), context_.steps[source].type));
  }
  node.inputs = outer.inputs;
  const auto results = add(std::move(node), outer.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) outer.outputs[i].value = results[i];
}

std::vector<Operand> StepBuilder::operands() const {
  std::vector<Operand> operands;
  for (const Item* given : {each_, in_}) {
    if (given == nullptr) continue;
    for (const Item& item : given->list()) operands.push_back({&item, given == each_});
  }
  return operands;
}

std::vector<ValueId> StepBuilder::wire(const std::vector<Socket>& sockets) {
  std::vector<ValueId> values(sockets.size(), no_value);
  std::vector<Operand> in_order;
  for (const Operand& operand : operands()) {
    const Item& item = *operand.item;
    if (item.kind == Item::Kind::map) {
      wire_named(sockets, operand, values);
      continue;
    }
    // A list is wired in order, but for the steps in it that have several outputs.
    const bool alone = &item == in_ || &item == each_;
    const bool by_name = !is_literal(item) && (alone || context_.steps.find(item).size() > 1);
    if (!by_name || !wire_step(sockets, operand, values)) in_order.push_back(operand);
  }
  for (const Operand& operand : in_order) {
    const auto free = static_cast<size_t>(std::ranges::find(values, no_value) - values.begin());
    if (free == values.size()) {
      operand.item->reject("no input is left for this; the step takes {}",
                           sockets.empty() ? "none" : quote_list(names_of(sockets)));
    }
    values[free] = feed(sockets[free], operand);
  }
  std::vector<std::string_view> missing;
  for (size_t i = 0; i < sockets.size(); ++i) {
    if (values[i] == no_value && !sockets[i].optional) missing.push_back(sockets[i].name);
  }
  if (!missing.empty()) {
    (in_ != nullptr ? *in_ : item_)
        .reject(R"(step "{}" needs {}, which "in" does not give)", step_.name, quote_list(missing));
  }
  return values;
}

void StepBuilder::wire_named(const std::vector<Socket>& sockets, const Operand& map,
                             std::vector<ValueId>& values) {
  for (size_t i = 0; i < map.item->keys.size(); ++i) {
    const Item& key = map.item->keys[i];
    const Operand operand{&map.item->items[i], map.iterated};
    const auto socket = std::ranges::find_if(
        sockets, [&](const Socket& s) { return s.name == key.text || s.group == key.text; });
    if (socket == sockets.end()) {
      key.reject(R"(step "{}" has no input "{}"{})", step_.name, key.text,
                 suggest(key.text, names_of(sockets)));
    }
    ValueId& value = values[static_cast<size_t>(socket - sockets.begin())];
    if (value != no_value) key.reject("the input \"{}\" is wired twice", key.text);
    if (socket->group != key.text || !wire_step(sockets, operand, values, key.text)) {
      value = feed(*socket, operand);
    }
  }
}

bool StepBuilder::wire_step(const std::vector<Socket>& sockets, const Operand& step,
                            std::vector<ValueId>& values, std::string_view group) {
  bool wired = false;
  for (const Source source : context_.steps.find(*step.item)) {
    for (size_t i = 0; i < sockets.size(); ++i) {
      if (sockets[i].name != context_.steps[source].name || values[i] != no_value) continue;
      if (!group.empty() && sockets[i].group != group) continue;
      values[i] = feed(sockets[i], step, source);
      wired = true;
    }
  }
  return wired;
}

ValueId StepBuilder::feed(const Socket& socket, const Operand& operand,
                          std::optional<Source> source) {
  const Item& item = *operand.item;
  const Type& wanted = socket.type;
  ValueId value = no_value;
  if (is_literal(item)) {
    value = constant(
        literal(item, wanted.dtype != DType::undefined ? wanted.dtype : natural_dtype(item)));
  } else {
    if (!source) source = context_.steps.find_one(item, socket.name);
    value = read(*source, operand.iterated);
    const auto& dims = type(value).dims;
    if (operand.iterated && dims && wanted.dims && dims->size() == wanted.dims->size() + 1) {
      value = item_of(value);
    }
  }
  if (!can_meet(type(value), wanted)) {
    item.reject(R"({} is {}, but input "{}" of step "{}" must be {})",
                source ? '"' + context_.steps.name_of(*source) + '"' : "this",
                describe(type(value)), socket.name, step_.name, describe(wanted));
  }
  Type sizes = wanted;
  sizes.class_names = nullptr;
  return expect(value, sizes, fmt::format("input \"{}\"", socket.name));
}

ValueId StepBuilder::read(Source source, bool iterated) {
  const auto [entry, added] = inputs_.try_emplace({source, iterated});
  if (!added) return entry->second;
  Type input = context_.steps[source].type;
  const std::string name = context_.steps.name_of(source);
  if (iterated && (input.kind != Value::Kind::tensor || (input.dims && input.dims->empty()))) {
    each_->reject("\"{}\" is {}, which has no axis of items", name, describe(input));
  }
  if (iterated && input.dims) input.dims->front() = items_;
  Graph& body = step_.body.graph;
  body.inputs.push_back(body.add_value(name, std::move(input)));
  step_.body.sources.push_back(source);
  iterated_.push_back(iterated);
  return entry->second = body.inputs.back();
}

ValueId StepBuilder::item_of(ValueId batch) {
  stacks_ = true;
  const ValueId item = add("Squeeze", {batch, constant(Tensor::of<int64_t>({1}, {0}))});
  Type& known = step_.body.graph.values[item].type = type(batch);
  if (known.dims) known.dims->erase(known.dims->begin());
  return item;
}

const Node* StepBuilder::find_upstream(ValueId value,
                                       const std::function<bool(const Node&)>& matches) const {
  for (const Node& node : std::views::reverse(graph().nodes)) {
    if (node.outputs[0] == value) value = node.input(0);
  }
  const auto input = std::ranges::find(graph().inputs, value);
  if (input == graph().inputs.end()) return nullptr;
  const Source source = step_.body.sources[static_cast<size_t>(input - graph().inputs.begin())];
  for (const Step* step : context_.steps.ancestors(source)) {
    if (const Node* node = find_node(step->body.graph, matches)) return node;
  }
  return nullptr;
}

ValueId StepBuilder::constant(const Tensor& tensor) {
  return step_.body.graph.add_constant("", Constant(tensor));
}

ValueId StepBuilder::add(std::string type, std::vector<ValueId> inputs, Attributes attributes) {
  return add(
      {.type = std::move(type), .inputs = std::move(inputs), .attributes = std::move(attributes)},
      1)[0];
}

std::vector<ValueId> StepBuilder::add(Node node, size_t outputs) {
  Graph& body = step_.body.graph;
  if (node.label.empty()) node.label = node.type;
  for (size_t i = 0; i < outputs; ++i) {
    node.outputs.push_back(
        body.add_value(fmt::format("{}{}:{}", prefix_, node.type, body.values.size())));
  }
  if (node.op) {
    // Nodes with equal attributes are taken to be duplicates.
    node.attributes["identity"] = static_cast<int64_t>(reinterpret_cast<intptr_t>(node.op.get()));
  } else {
    node.op = make_op(node);
  }
  stamp(node, step_.origin);
  return body.nodes.emplace_back(std::move(node)).outputs;
}

ValueId StepBuilder::expect(ValueId value, const Type& wanted, const std::string& role) {
  const Type given = type(value);
  if (is_certain(given, wanted) && !wanted.class_names) return value;
  const ValueId checked =
      add({.type = "Expect", .label = role, .inputs = {value}, .op = make_expect(wanted)}, 1)[0];
  step_.body.graph.values[checked].type = narrowed(given, wanted);
  return checked;
}

void StepBuilder::include(const Graph& graph) {
  std::vector<Socket> sockets;
  sockets.reserve(graph.inputs.size());
  for (const ValueId input : graph.inputs) {
    sockets.push_back({graph.values[input].name, graph.type(input)});
  }
  const auto inputs = wire(sockets);
  Graph part = graph;
  nest(part, step_.name, prefix_);
  for (Node& node : part.nodes) stamp(node, step_.origin);
  const auto results = append_graph(step_.body.graph, part, inputs);
  for (size_t i = 0; i < results.size(); ++i) output(graph.outputs[i].name, results[i]);
}

void StepBuilder::output(std::string name, ValueId value, bool extra) {
  step_.body.graph.outputs.push_back({name, value});
  step_.outputs.push_back({std::move(name), {}, extra});
}

void StepBuilder::withhold(const std::string& name, const std::string& reason) {
  step_.withheld.try_emplace(name, reason);
}

}  // namespace troupe::pipeline
