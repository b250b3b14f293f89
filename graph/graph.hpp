// The one intermediate representation. Importers build it, and passes rewrite it.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/constant.hpp"
#include "graph/operator.hpp"

namespace troupe {

using ValueId = uint32_t;
/// Stands for an omitted optional input.
inline constexpr ValueId no_value = UINT32_MAX;

struct ValueInfo {
  std::string name;
  Type type;
  std::optional<Constant> constant;
};

struct Graph;

/// The step of a pipeline that a node comes from. It is empty for a node of a plain ONNX file.
struct Origin {
  /// "vote", or "final/tokens" for a step of a pipeline that another one includes.
  std::string step;
  /// "vote.yaml:7:3". It is empty within a member of an ensemble, which messages locate already.
  std::string place;
};

struct Node {
  /// An ONNX operator in its opset 19 meaning, or one that a pass made.
  std::string type;
  /// What messages call it, in the user's own terms: `MatMul "fc1"`.
  std::string label;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes;
  std::shared_ptr<const Op> op;
  std::vector<Graph> subgraphs;
  /// A subgraph sees no outer scope. Instead this many of the node's last inputs, which its
  /// operator does not see, are passed on as the last inputs of every subgraph.
  size_t captures = 0;
  /// The labels of the other nodes that were fused into this one.
  std::vector<std::string> absorbed;
  Origin origin;

  [[nodiscard]] ValueId input(size_t i) const { return i < inputs.size() ? inputs[i] : no_value; }

  /// The operator, if it is a `T`.
  template <class T>
  [[nodiscard]] const T* as() const {
    return dynamic_cast<const T*>(op.get());
  }

  /// The label, with its origin and what was fused into it.
  [[nodiscard]] std::string full_label() const;
};

struct Graph {
  struct Output {
    std::string name;
    ValueId value;
  };

  /// For a file's top graph, the path.
  std::string name;
  // Deques, so that a pass can add to them while it holds references.
  std::deque<ValueInfo> values;
  std::deque<Node> nodes;  ///< Producers come before their readers.
  std::vector<ValueId> inputs;
  std::vector<Output> outputs;
  /// Whether a large batch of independent rows is to be run in parts.
  bool splits_batches = false;

  ValueId add_value(std::string value_name, Type type = {});
  ValueId add_constant(std::string value_name, Constant constant);
  /// Turns `value` into a constant.
  void set_constant(ValueId value, Constant constant);

  [[nodiscard]] const Type& type(ValueId value) const { return values[value].type; }
  /// Null if `value` is omitted or is not a constant.
  [[nodiscard]] const Constant* constant(ValueId value) const;
  /// The types of the inputs that the node's operator sees.
  [[nodiscard]] std::vector<const Type*> input_types(const Node& node) const;
};

/// Copies the nodes of `part` into `graph`, reading `inputs` for its inputs, and returns the values
/// that stand for its outputs. The names of its values get `prefix`.
std::vector<ValueId> append_graph(Graph& graph, const Graph& part, std::span<const ValueId> inputs,
                                  const std::string& prefix = {});

/// Runs `op`'s shape rule as far as what is known allows, and says whether it finished.
bool apply_rule(const Op& op, Inference& in);

/// Runs a node that is not dynamic on the calling thread, for constant folding and shape
/// arithmetic. An omitted input is an empty value, and `outputs` are the types that the rule gave.
std::vector<Value> evaluate(const Operator& op, std::span<const Value> inputs,
                            std::span<const Type> outputs);

/// Runs a node's kernel, unless it has nothing to write.
void invoke(const Operator& op, const Invocation& call);

}  // namespace troupe
