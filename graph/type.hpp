#pragma once

#include <memory>
#include <optional>
#include <string>

#include "graph/dim.hpp"
#include "memory/value.hpp"

namespace troupe {

/// What is known about a value before it is computed. By default, nothing.
struct Type {
  /// `none` where it is unknown, as for an optional.
  Value::Kind kind = Value::Kind::none;
  /// Of a tensor, or of a sequence's items.
  DType dtype = DType::undefined;
  /// Absent if even the rank is unknown.
  std::optional<Dims> dims;
  Layout layout = Layout::plain;
  /// The elements of a small integer tensor that is computed from shapes.
  std::optional<Dims> contents;
  /// The tensor itself, where it is at hand.
  std::shared_ptr<const Tensor> known;
  /// Whether its strings are the contents of files, such as images, and not text.
  bool holds_files = false;
  /// For scores with a column for each class, the classes' names.
  std::shared_ptr<const std::vector<std::string>> class_names;

  static Type tensor(DType dtype, std::optional<Dims> dims) {
    return {Value::Kind::tensor, dtype, std::move(dims)};
  }
  /// The type of `value`, without its elements.
  static Type of(const Value& value);
  /// The type of `tensor`, with its elements known.
  static Type holding(const Tensor& tensor);

  /// For a tensor whose dimensions are all numbers.
  [[nodiscard]] Shape shape() const { return dims ? to_shape(*dims) : Shape(); }
  /// Whether it is a numeric tensor that is certain to be small enough for shape arithmetic.
  [[nodiscard]] bool is_small() const;
  /// What a port or a subgraph is told of it: all but its layout and its elements.
  [[nodiscard]] Type outline() const {
    return {.kind = kind,
            .dtype = dtype,
            .dims = dims,
            .holds_files = holds_files,
            .class_names = class_names};
  }
  /// Whether `value` has this type.
  [[nodiscard]] bool admits(const Value& value) const;
};

/// Throws if a tensor is certain to have a negative size, or too many axes or bytes.
void check_limits(DType dtype, const Dims& dims);

/// The tensor that a type describes, when its contents are all numbers.
Tensor contents_as_tensor(const Type& type);

/// What `a` and `b` have in common, with new symbols for all sizes but equal numbers.
Type either(const Type& a, const Type& b);

/// "float32[batch,3]".
std::string describe(const Type& type);

}  // namespace troupe
