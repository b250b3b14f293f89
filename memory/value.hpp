#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "memory/tensor.hpp"

namespace troupe {

/// What flows along an edge: a tensor, a sequence, a map or an optional. An optional that holds
/// something is that thing, and an empty one is a default-constructed `Value`.
class Value {
 public:
  enum class Kind : uint8_t { none, tensor, sequence, map };

  Value() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a tensor is a value.
  Value(Tensor tensor) : tensor_(std::move(tensor)), kind_(Kind::tensor) {}
  static Value sequence(std::vector<Value> items);
  /// `keys` and `values` are vectors of equal length.
  static Value map(Tensor keys, Tensor values);

  [[nodiscard]] Kind kind() const { return kind_; }

  /// Throws if this is not a tensor.
  [[nodiscard]] const Tensor& tensor() const {
    if (kind_ != Kind::tensor) wrong_kind("a tensor");
    return tensor_;
  }

  /// A sequence's items, or a map's keys and values. Throws for other kinds.
  [[nodiscard]] std::span<const Value> items() const;

  /// The same structure, with `change` applied to each tensor in it.
  [[nodiscard]] Value transformed(const std::function<Tensor(const Tensor&)>& change) const;

 private:
  [[noreturn]] void wrong_kind(const char* expected) const;

  Tensor tensor_;
  std::shared_ptr<const std::vector<Value>> items_;
  Kind kind_ = Kind::none;
};

/// "float32[2,3]", "a sequence of 2" and so on.
std::string describe(const Value& value);

}  // namespace troupe
