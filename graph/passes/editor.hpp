#pragma once

#include <functional>
#include <initializer_list>
#include <optional>

#include "graph/graph.hpp"

namespace troupe {

/// What passes match and rewrite with. A pattern is matched backward from its last node, which is
/// then replaced; the nodes that this leaves unused go by themselves.
class Editor {
 public:
  explicit Editor(Graph& graph);

  /// Calls `visit` on each node in order, and then calls `tidy`.
  void rewrite(const std::function<void(Node&)>& visit);

  [[nodiscard]] Graph& graph() const { return graph_; }
  [[nodiscard]] const Type& type(ValueId value) const { return graph_.type(value); }
  /// Null if even the rank is unknown.
  [[nodiscard]] const Dims* dims(ValueId value) const;
  /// The same, and also null unless `value` is float32.
  [[nodiscard]] const Dims* float_dims(ValueId value) const;
  /// The number in a float32 constant of one element.
  [[nodiscard]] std::optional<float> scalar(ValueId value) const;
  /// How many node inputs and graph outputs `value` is.
  [[nodiscard]] size_t uses(ValueId value) const;

  /// The node that makes `value`, if there is one and `type` is its type or is empty.
  [[nodiscard]] Node* producer(ValueId value, std::string_view type = {}) const;
  /// The same, but only if nothing else uses `value`, so that its producer can be absorbed.
  [[nodiscard]] Node* sole(ValueId value, std::string_view type = {}) const;

  /// Adds `node` with one new output, whose type is inferred, and the current node's origin.
  ValueId add(Node node, const std::string& label);
  /// Gives `node` the type, inputs and operator of `with`, and its label if it has one. The nodes
  /// that this leaves unused are recorded as absorbed.
  void replace(Node& node, Node with);
  /// Makes the nodes after the current one, and the graph's outputs, read `with` for `value`.
  void redirect(ValueId value, ValueId with);

 private:
  void grow();
  void release(ValueId value, std::vector<std::string>& absorbed);
  [[nodiscard]] ValueId current(ValueId value) const;

  Graph& graph_;
  Origin origin_;
  std::vector<Node*> producers_;
  std::vector<size_t> uses_;
  std::vector<ValueId> redirected_;
};

/// The two orders in which a commutative node's inputs can be read.
inline std::array<std::pair<ValueId, ValueId>, 2> either_order(const Node& node) {
  return {{{node.input(0), node.input(1)}, {node.input(1), node.input(0)}}};
}

/// Drops the nodes and constants that no output needs, and orders the rest depth first, deepest
/// input first, which keeps few values live at once. Throws if there is a cycle.
void tidy(Graph& graph);

}  // namespace troupe
