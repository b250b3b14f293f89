#pragma once

#include "graph/kernels/reduce.hpp"
#include "graph/operator.hpp"

namespace troupe {

class Reduce final : public Operator {
 public:
  Reduce(AttributeReader& attributes, Reduction reduction)
      : Operator({.shape_inputs = {1}}),
        reduction_(reduction),
        keep_dims_(attributes.flag("keepdims", true)),
        none_if_empty_(attributes.flag("noop_with_empty_axes")) {}

  [[nodiscard]] bool keeps_dims() const { return keep_dims_; }
  /// For each axis, whether it is reduced. `axes` is the second input, or empty without one.
  [[nodiscard]] std::vector<bool> reduced_axes(const Ints& axes, size_t rank) const;
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  Reduction reduction_;
  bool keep_dims_;
  bool none_if_empty_;
};

}  // namespace troupe
