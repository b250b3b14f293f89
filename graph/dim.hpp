#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "memory/shape.hpp"

namespace troupe {

/// A size or other integer that may be known only as a polynomial of symbols.
///
/// Shape rules are written once over `Dim`. At compile time they see symbols, and what they prove
/// guides fusion. When a region is bound they see numbers, which cost no allocation.
class Dim {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): numbers mix freely with dimensions.
  Dim(int64_t number = 0) : constant_(number) {}
  /// A new symbol for a size. The label is only for display: two symbols are never equal.
  static Dim size(std::string label = {});
  /// A new symbol for an integer of either sign.
  static Dim integer();

  [[nodiscard]] bool is_number() const { return !terms_; }
  /// The value of a `Dim` that is a number.
  [[nodiscard]] int64_t number() const { return constant_; }
  /// Whether it is certain never to be negative.
  [[nodiscard]] bool is_size() const;
  /// The symbols from `size` and `integer` that it is built on, perhaps with repeats.
  [[nodiscard]] std::vector<Dim> symbols() const;
  [[nodiscard]] bool mentions(const Dim& symbol) const;
  /// Its value with each of those symbols replaced.
  [[nodiscard]] Dim substitute(const std::function<Dim(const Dim&)>& value_of) const;

  [[nodiscard]] uint64_t hash() const;

  /// True only if they are certain to be equal.
  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  /// Rounds down.
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);
  /// The size that two sizes broadcast to. Throws if they are certain not to.
  friend Dim broadcast(const Dim& a, const Dim& b);
  friend std::string to_string(const Dim& dim);

 private:
  struct Symbol;
  struct Term;
  enum class Function : uint8_t;

  static Dim from_terms(int64_t constant, std::vector<Term> terms);
  static Dim from_symbol(Symbol symbol);
  static Dim apply(Function function, std::vector<Dim> arguments);
  [[nodiscard]] std::vector<Term> all_terms() const;
  [[nodiscard]] const Symbol* as_symbol() const;
  [[nodiscard]] size_t complexity() const;

  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Dims = std::vector<Dim>;

/// True only if they are certain to be unequal.
inline bool differ(const Dim& a, const Dim& b) {
  return a.is_number() && b.is_number() && a.number() != b.number();
}

/// The product of the dimensions in [first, last).
Dim product(const Dims& dims, size_t first = 0, size_t last = SIZE_MAX);
/// NumPy's broadcasting.
Dims broadcast(const Dims& a, const Dims& b);
/// Whether broadcasting `part` to `whole` is likely to repeat its elements.
bool is_repeated(const Dims& part, const Dims& whole);
/// A new symbol for each of `rank` sizes.
Dims unknown_sizes(size_t rank);
bool all_numbers(const Dims& dims);
Dims to_dims(const Shape& shape);
/// `dims` must all be numbers.
Shape to_shape(const Dims& dims);
std::string to_string(const Dims& dims);

}  // namespace troupe
