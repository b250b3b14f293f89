#pragma once

#include <string>

#include "memory/value.hpp"

namespace troupe::trace {

struct Difference {
  /// The largest gap between elements, as a share of the largest magnitude in either tensor. It is
  /// infinite where types, shapes, integers, strings or the places of NaNs and infinities differ.
  double share = 0;
  /// That gap itself, where it is a number.
  double gap = 0;
  /// "by 0.25 at [0,3], 1.5 against 1.75", or empty if they are equal.
  std::string text;

  /// Its fields, for a JSON object.
  [[nodiscard]] std::string as_json() const;
};

Difference compare(const Value& a, const Value& b);

}  // namespace troupe::trace
