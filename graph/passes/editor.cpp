#include "graph/passes/editor.hpp"

#include <algorithm>

namespace troupe {

Editor::Editor(Graph& graph) : graph_(graph) {
  grow();
  for (Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) producers_[output] = &node;
    for (const ValueId input : node.inputs) {
      if (input != no_value) ++uses_[input];
    }
  }
  for (const auto& output : graph.outputs) ++uses_[output.value];
}

void Editor::grow() {
  producers_.resize(graph_.values.size());
  uses_.resize(graph_.values.size());
  redirected_.resize(graph_.values.size(), no_value);
}

ValueId Editor::current(ValueId value) const {
  while (value < redirected_.size() && redirected_[value] != no_value) value = redirected_[value];
  return value;
}

void Editor::rewrite(const std::function<void(Node&)>& visit) {
  const size_t count = graph_.nodes.size();
  for (size_t i = 0; i < count; ++i) {
    Node& node = graph_.nodes[i];
    for (ValueId& input : node.inputs) input = current(input);
    origin_ = node.origin;
    visit(node);
  }
  for (auto& output : graph_.outputs) output.value = current(output.value);
  tidy(graph_);
}

const Dims* Editor::dims(ValueId value) const {
  if (value == no_value) return nullptr;
  const auto& dims = type(value).dims;
  return dims ? &*dims : nullptr;
}

const Dims* Editor::float_dims(ValueId value) const {
  return value != no_value && type(value).dtype == DType::float32 ? dims(value) : nullptr;
}

std::optional<float> Editor::scalar(ValueId value) const {
  const Constant* constant = graph_.constant(value);
  if (constant == nullptr || constant->dtype() != DType::float32 ||
      constant->shape().count() != 1) {
    return std::nullopt;
  }
  return constant->read().item<float>();
}

size_t Editor::uses(ValueId value) const { return value < uses_.size() ? uses_[value] : 0; }

Node* Editor::producer(ValueId value, std::string_view type) const {
  Node* node = value < producers_.size() ? producers_[value] : nullptr;
  return node != nullptr && (type.empty() || node->type == type) ? node : nullptr;
}

Node* Editor::sole(ValueId value, std::string_view type) const {
  return uses(value) == 1 ? producer(value, type) : nullptr;
}

ValueId Editor::add(Node node, const std::string& label) {
  const auto inputs = graph_.input_types(node);
  Inference in(inputs, 1);
  apply_rule(*node.op, in);
  const ValueId output = graph_.add_value(label, in.output());
  node.label = label;
  node.origin = origin_;
  node.outputs = {output};
  grow();
  for (const ValueId input : node.inputs) {
    if (input != no_value) ++uses_[input];
  }
  producers_[output] = &graph_.nodes.emplace_back(std::move(node));
  return output;
}

void Editor::replace(Node& node, Node with) {
  grow();
  for (const ValueId input : with.inputs) {
    if (input != no_value) ++uses_[input];
  }
  with.outputs = node.outputs;
  with.origin = node.origin;
  with.absorbed = std::move(node.absorbed);
  for (const ValueId input : node.inputs) release(input, with.absorbed);
  with.absorbed.push_back(node.label);
  if (with.label.empty()) with.label = node.label;
  std::erase(with.absorbed, with.label);
  with.absorbed.erase(std::ranges::unique(with.absorbed).begin(), with.absorbed.end());
  node = std::move(with);
}

void Editor::release(ValueId value, std::vector<std::string>& absorbed) {
  std::vector<ValueId> pending{value};
  std::vector<Node*> unused;
  while (!pending.empty()) {
    const ValueId next = current(pending.back());
    pending.pop_back();
    if (next == no_value || --uses_[next] != 0) continue;
    Node* node = producers_[next];
    if (node == nullptr || node->outputs.size() != 1) continue;
    unused.push_back(node);
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  for (Node* node : std::views::reverse(unused)) {
    if (node->op->traits().reads_only_shapes) continue;
    absorbed.push_back(node->label);
    std::ranges::move(node->absorbed, std::back_inserter(absorbed));
  }
}

void Editor::redirect(ValueId value, ValueId with) {
  grow();
  uses_[with] += std::exchange(uses_[value], 0);
  redirected_[value] = with;
}

namespace {

/// The nodes that the outputs need, each after its inputs' producers, of which those with the
/// greatest `priority` come first.
std::vector<size_t> depth_first(const Graph& graph, const std::vector<size_t>& producers,
                                const std::vector<size_t>& priority) {
  std::vector<size_t> order;
  enum class State : uint8_t { unseen, entered, placed };
  std::vector<State> states(graph.nodes.size());
  std::vector<std::pair<size_t, bool>> stack;  // A node, and whether its inputs are done.
  const auto push = [&](ValueId value) {
    if (value != no_value && producers[value] != SIZE_MAX)
      stack.emplace_back(producers[value], false);
  };
  for (const auto& output : std::views::reverse(graph.outputs)) push(output.value);
  while (!stack.empty()) {
    const auto [node, done] = stack.back();
    stack.pop_back();
    if (done) {
      states[node] = State::placed;
      order.push_back(node);
    }
    if (states[node] == State::placed) continue;
    if (states[node] == State::entered)
      fail("{} depends on its own output", graph.nodes[node].label);
    states[node] = State::entered;
    stack.emplace_back(node, true);
    const auto first = std::ssize(stack);
    for (const ValueId input : std::views::reverse(graph.nodes[node].inputs)) push(input);
    std::stable_sort(stack.begin() + first, stack.end(),
                     [&](auto a, auto b) { return priority[a.first] < priority[b.first]; });
  }
  return order;
}

}  // namespace

void tidy(Graph& graph) {
  std::vector<size_t> producers(graph.values.size(), SIZE_MAX);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const ValueId output : graph.nodes[i].outputs) {
      if (graph.constant(output) == nullptr) producers[output] = i;
    }
  }
  std::vector<bool> used(graph.values.size());
  for (const auto& output : graph.outputs) used[output.value] = true;
  std::vector<size_t> depth(graph.nodes.size());
  for (const size_t node : depth_first(graph, producers, depth)) {
    for (const ValueId input : graph.nodes[node].inputs) {
      if (input == no_value) continue;
      used[input] = true;
      if (producers[input] != SIZE_MAX)
        depth[node] = std::max(depth[node], depth[producers[input]] + 1);
    }
  }
  std::deque<Node> nodes;
  for (const size_t node : depth_first(graph, producers, depth)) {
    nodes.push_back(std::move(graph.nodes[node]));
  }
  graph.nodes = std::move(nodes);
  for (size_t value = 0; value < used.size(); ++value) {
    if (!used[value]) graph.values[value].constant.reset();
  }
}

}  // namespace troupe
