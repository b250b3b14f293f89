#pragma once

#include <functional>

#include "graph/ops/registry.hpp"

namespace troupe {

/// What a composite operator is written out with.
class Expansion {
 public:
  /// New nodes are appended to the graph's, under the label of `source`.
  Expansion(Graph& graph, const Node& source) : graph_(graph), source_(source) {}

  [[nodiscard]] const Node& source() const { return source_; }
  /// Only what is declared: composites are written out before types are inferred.
  [[nodiscard]] const Type& type(ValueId value) const { return graph_.type(value); }
  [[nodiscard]] const Constant* constant_input(size_t i) const {
    return graph_.constant(source_.input(i));
  }

  /// The type and attributes must determine the operator, even where `op` is given.
  ValueId add(std::string type, std::vector<ValueId> inputs, Attributes attributes = {},
              std::shared_ptr<const Op> op = nullptr);
  std::vector<ValueId> add_many(size_t outputs, std::string type, std::vector<ValueId> inputs,
                                Attributes attributes = {}, std::shared_ptr<const Op> op = nullptr);
  ValueId constant(const Tensor& tensor);
  /// A constant int64 vector.
  ValueId integers(const Ints& values);
  /// A scalar with the element type of `other`.
  ValueId like(double number, ValueId other);

 private:
  Graph& graph_;
  const Node& source_;
};

/// An operator that is defined in terms of others. The first pass writes it out, so it needs no
/// rule or kernel, and its parts fuse like any other nodes.
class Composite final : public Op {
 public:
  /// Returns the values that stand for the node's outputs.
  using Definition = std::function<std::vector<ValueId>(Expansion&)>;

  explicit Composite(Definition definition) : definition_(std::move(definition)) {}
  std::vector<ValueId> expand(Expansion& expansion) const { return definition_(expansion); }
  void infer(Inference& /*in*/) const override { throw Inference::NotKnownYet{}; }

 private:
  Definition definition_;
};

OpSpec composite(std::string_view name, size_t required_inputs, size_t max_inputs,
                 std::vector<ValueId> (*definition)(Expansion&));
/// For one with attributes.
OpSpec composite(std::string_view name, size_t required_inputs, size_t max_inputs,
                 Composite::Definition (*define)(AttributeReader&), size_t max_outputs = 1);

}  // namespace troupe
