#pragma once

#include <array>
#include <cstdint>
#include <type_traits>
#include <vector>

namespace troupe {

/// What every elementwise operator is built from.
enum class Primitive : uint8_t {
  input,
  constant,
  // These have float32 vector forms.
  add,
  subtract,
  multiply,
  divide,
  min,
  max,
  negate,
  abs,
  sqrt,
  exp,
  tanh,
  erf,
  sigmoid,
  gelu,
  log,
  log1p,
  sin,
  cos,
  floor,
  ceil,
  round,
  // These do not.
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  power,
  modulo,
  remainder,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  equal,
  less,
  less_or_equal,
  select,
};

/// An elementwise function of a few inputs: one operator, or many that were fused.
struct Formula {
  static constexpr size_t max_inputs = 12;
  static constexpr size_t max_terms = 64;

  struct Term {
    Primitive primitive;
    /// Indices of earlier terms, or for an input its position. Unused ones repeat the first.
    std::array<uint8_t, 3> operands{};
    double constant = 0;
  };

  /// The last term is the result.
  std::vector<Term> terms;

  /// Appends a term, unless an equal input or constant is there, and returns its index.
  uint8_t add(const Term& term);
  /// Appends `other` applied to the terms `arguments`, and returns the index of its result.
  uint8_t add(const Formula& other, const std::vector<uint8_t>& arguments);

  [[nodiscard]] bool has_vector_form() const;
  /// An estimate of the time for one element.
  [[nodiscard]] double ns(bool vectorised) const;
};

/// A term of a formula that is being written, so that formulas read as arithmetic.
class Expr {
 public:
  Expr(Formula& formula, uint8_t term) : formula_(&formula), term_(term) {}
  static Expr input(Formula& formula, uint8_t position) {
    return {formula, formula.add({Primitive::input, {position}})};
  }

  [[nodiscard]] Expr number(double constant) const {
    return {*formula_, formula_->add({Primitive::constant, {}, constant})};
  }
  [[nodiscard]] Expr apply(Primitive primitive) const { return apply(primitive, *this, *this); }
  [[nodiscard]] Expr apply(Primitive primitive, Expr b) const { return apply(primitive, b, *this); }
  [[nodiscard]] Expr apply(Primitive primitive, Expr b, Expr c) const {
    return {*formula_, formula_->add({primitive, {term_, b.term_, c.term_}})};
  }

  Expr operator+(Expr b) const { return apply(Primitive::add, b); }
  Expr operator-(Expr b) const { return apply(Primitive::subtract, b); }
  Expr operator*(Expr b) const { return apply(Primitive::multiply, b); }
  Expr operator/(Expr b) const { return apply(Primitive::divide, b); }
  Expr operator+(double b) const { return *this + number(b); }
  Expr operator*(double b) const { return *this * number(b); }
  [[nodiscard]] Expr at_least(double low) const { return apply(Primitive::max, number(low)); }
  [[nodiscard]] Expr at_most(double high) const { return apply(Primitive::min, number(high)); }

 private:
  Formula* formula_;
  uint8_t term_;
};

/// The formula that `define`, a function of one to three `Expr`s, writes out.
template <class Define>
Formula formula_of(const Define& define) {
  Formula formula;
  const auto input = [&](uint8_t position) { return Expr::input(formula, position); };
  if constexpr (std::is_invocable_v<Define, Expr>) {
    static_cast<void>(define(input(0)));
  } else if constexpr (std::is_invocable_v<Define, Expr, Expr>) {
    static_cast<void>(define(input(0), input(1)));
  } else {
    static_cast<void>(define(input(0), input(1), input(2)));
  }
  return formula;
}

}  // namespace troupe
