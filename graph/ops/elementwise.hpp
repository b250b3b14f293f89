#pragma once

#include <optional>

#include "graph/kernels/vector_code.hpp"
#include "graph/operator.hpp"

namespace troupe {

/// Any operator that applies a formula to broadcast inputs, and any fused chain of them.
class Elementwise final : public Operator {
 public:
  /// Which element types it takes and gives.
  enum class Typing : uint8_t {
    numeric,     ///< All the same.
    floating,    ///< All the same. Integers go through float32.
    integer,     ///< All the same, and integers.
    comparison,  ///< The inputs are the same, and the output is bool.
    logical,     ///< All bool.
    first,       ///< The output is like the first input.
    select,      ///< A bool, and then two like the output.
    cast,        ///< The output is `cast_to`.
  };

  Elementwise(Formula formula, Typing typing, DType cast_to = DType::undefined);

  /// The operator for `define(x, y, z)`, where `define` takes one to three `Expr`s.
  template <class Define>
  static std::shared_ptr<const Elementwise> of(Typing typing, const Define& define) {
    return std::make_shared<const Elementwise>(formula_of(define), typing);
  }

  [[nodiscard]] const Formula& formula() const { return formula_; }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  [[nodiscard]] DType result_dtype(const Inference& in) const;

  Formula formula_;
  std::optional<VectorCode> code_;
  Typing typing_;
  DType cast_to_;
};

}  // namespace troupe
