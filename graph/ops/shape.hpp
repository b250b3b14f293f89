#pragma once

#include "graph/operator.hpp"

namespace troupe {

/// A small integer tensor worked out from its inputs' shapes. It stands for a whole chain of Shape,
/// Gather, Mul, Concat and the like.
class ShapeFormula final : public Operator {
 public:
  /// Where a symbol of the formula is read from.
  struct Binding {
    Dim symbol;
    size_t input;
    size_t axis;
  };

  /// `result` has the formula as its contents.
  ShapeFormula(Type result, std::vector<Binding> bindings)
      : Operator({.reads_only_shapes = true}),
        result_(std::move(result)),
        bindings_(std::move(bindings)) {}

  void infer(Inference& in) const override;
  void run(const Invocation& /*call*/) const override {}

 private:
  Type result_;
  std::vector<Binding> bindings_;
};

}  // namespace troupe
