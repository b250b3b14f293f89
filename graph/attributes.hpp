#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "memory/check.hpp"
#include "memory/tensor.hpp"

namespace troupe {

using Ints = std::vector<int64_t>;
using Attribute = std::variant<int64_t, float, std::string, Ints, std::vector<float>,
                               std::vector<std::string>, Tensor>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// A number or string as a scalar, and a list as a vector.
inline Tensor to_tensor(const Attribute& attribute) {
  const auto convert = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return value;
    } else if constexpr (std::is_same_v<T, std::string>) {
      return Tensor::strings({}, {value});
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      return Tensor::strings({std::ssize(value)}, value);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return Tensor::scalar(value);
    } else {
      return Tensor::of({std::ssize(value)}, value);
    }
  };
  return std::visit(convert, attribute);
}

/// Hands a node's attributes to its operator. One that the operator never asks for would be
/// silently ignored, so the reader remembers which those are.
class AttributeReader {
 public:
  explicit AttributeReader(const Attributes& attributes) : attributes_(attributes) {}

  template <class T>
  std::optional<T> find(std::string_view name) {
    const auto entry = attributes_.find(name);
    if (entry == attributes_.end()) return std::nullopt;
    read_.insert(entry->first);
    if (const T* value = std::get_if<T>(&entry->second)) return *value;
    fail("attribute \"{}\" has the wrong type", name);
  }

  template <class T>
  T require(std::string_view name) {
    if (auto value = find<T>(name)) return *std::move(value);
    fail("attribute \"{}\" is missing", name);
  }

  int64_t integer(std::string_view name, int64_t otherwise) {
    return find<int64_t>(name).value_or(otherwise);
  }
  bool flag(std::string_view name, bool otherwise = false) {
    return integer(name, otherwise ? 1 : 0) != 0;
  }
  float real(std::string_view name, float otherwise) {
    return find<float>(name).value_or(otherwise);
  }
  Ints integers(std::string_view name) { return find<Ints>(name).value_or(Ints{}); }

  /// The position of a string attribute among `choices`, the first being the default.
  template <class Enum>
  Enum choice(std::string_view name, std::initializer_list<std::string_view> choices) {
    const auto text = find<std::string>(name);
    const auto* found = text ? std::ranges::find(choices, *text) : choices.begin();
    if (found == choices.end()) unsupported("{} \"{}\" is not supported", name, text.value_or(""));
    return static_cast<Enum>(found - choices.begin());
  }

  [[nodiscard]] std::vector<std::string> unread() const {
    std::vector<std::string> names;
    for (const auto& entry : attributes_) {
      if (!read_.contains(entry.first)) names.push_back(entry.first);
    }
    return names;
  }

 private:
  const Attributes& attributes_;
  std::set<std::string_view> read_;
};

}  // namespace troupe
