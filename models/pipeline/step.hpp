// What a kind of step is written against. To add a kind, write its `StepKind` and list it in
// kinds.cpp.
#pragma once

#include <functional>

#include "models/pipeline/steps.hpp"

namespace troupe::pipeline {

class StepBuilder;

struct StepKind {
  /// The key that marks a step as being of this kind.
  std::string_view name;
  /// Its other keys, beside those that every step has.
  std::vector<std::string_view> options;
  void (*lower)(StepBuilder& step);
};

/// An input of a step.
struct Socket {
  std::string name;
  /// What it takes. By default, anything.
  Type type;
  bool optional = false;
  /// Another name, which it may share with others, for wiring a step's outputs to them all.
  std::string group;
};

/// A value as `in` or `each` gives it.
struct Operand {
  const Item* item;
  bool iterated = false;
};

/// What the steps of one file are lowered with.
struct Context {
  const Steps& steps;
  /// Loads an ONNX file or a pipeline, once however often it is asked for.
  std::function<const Graph&(const std::filesystem::path&)> load;
  Problems& problems;
};

/// Builds the graph of one step. A kind reads its options and files first and is wired after, so
/// that their problems are found even if a step before it has failed.
class StepBuilder {
 public:
  /// `item` is the step's map.
  StepBuilder(const Context& context, const Item& item, Origin origin);

  /// Has `kind` build the step, and returns the step with its outputs' types.
  Step lower(const StepKind& kind) &&;
  /// Lowers the `number`th member of this step, which falls back on this step's `in` and `each`.
  /// It adds to `inputs` what the member reads, as values of this step.
  Step lower_member(const Item& item, const StepKind& kind, size_t number,
                    std::vector<ValueId>& inputs);
  /// Gives the graph as it stands, for a condition or an `else`, with its outputs' types.
  Step finish() &&;

  /// The value of the kind's key.
  [[nodiscard]] const Item& subject() const { return *subject_; }
  /// Null if the option is not given.
  [[nodiscard]] const Item* option(std::string_view name) const { return item_.find(name); }
  [[nodiscard]] const Context& context() const { return context_; }

  /// Returns a value for each socket, or `no_value` for an optional one that is not wired.
  std::vector<ValueId> wire(const std::vector<Socket>& sockets);
  /// The values of `each` and `in`, for a step whose inputs have no names.
  [[nodiscard]] std::vector<Operand> operands() const;
  /// Reads a value of another step. If it is `iterated`, that is a batch of its items.
  ValueId read(Source source, bool iterated = false);
  /// One item out of a batch that is iterated, without the batch axis.
  ValueId item_of(ValueId batch);

  /// The type of a value that was wired or read, or of a constant.
  [[nodiscard]] const Type& type(ValueId value) const { return graph().type(value); }
  /// The nearest operator of type `T` that a wired value is computed from, or null.
  template <class T>
  [[nodiscard]] const T* upstream(ValueId value) const {
    const Node* node = find_upstream(value, [](const Node& n) { return n.as<T>() != nullptr; });
    return node != nullptr ? node->as<T>() : nullptr;
  }

  [[nodiscard]] const Graph& graph() const { return step_.body.graph; }
  ValueId constant(const Tensor& tensor);
  /// Adds an ONNX operator, or a node with its own `op`, and returns its outputs.
  ValueId add(std::string type, std::vector<ValueId> inputs, Attributes attributes = {});
  std::vector<ValueId> add(Node node, size_t outputs);
  /// `value`, held to the sizes that `wanted` fixes and with its class names. `role` is for
  /// messages.
  ValueId expect(ValueId value, const Type& wanted, const std::string& role);
  /// Makes `graph` the step: wires its inputs, and gives its outputs.
  void include(const Graph& graph);

  void output(std::string name, ValueId value, bool extra = false);
  /// Notes why the step has no output of this name.
  void withhold(const std::string& name, const std::string& reason);

 private:
  void build(const StepKind& kind);
  ValueId feed(const Socket& socket, const Operand& operand, std::optional<Source> source = {});
  void wire_named(const std::vector<Socket>& sockets, const Operand& map,
                  std::vector<ValueId>& values);
  bool wire_step(const std::vector<Socket>& sockets, const Operand& step,
                 std::vector<ValueId>& values, std::string_view group = {});
  const Node* find_upstream(ValueId value, const std::function<bool(const Node&)>& matches) const;
  void keep_outputs(const Item& names);
  void repeat_for_each();

  const Context& context_;
  const Item& item_;
  const Item* subject_ = nullptr;
  const Item* in_;
  const Item* each_;
  /// What the names of its values start with.
  std::string prefix_;
  Step step_;
  /// By input of the body.
  std::vector<bool> iterated_;
  std::map<std::pair<Source, bool>, ValueId> inputs_;
  Dim items_ = Dim::size("items");
  /// Whether the body sees its items without their batch axis.
  bool stacks_ = false;
};

}  // namespace troupe::pipeline
