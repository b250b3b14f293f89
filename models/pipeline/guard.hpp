// A step's `when` and `else`.
#pragma once

#include "models/pipeline/step.hpp"

namespace troupe::pipeline {

/// A boolean value, or one comparison.
struct Condition {
  /// "Less" or another operator of two operands, or "Identity" for a single one.
  std::string op;
  bool negated = false;
  std::vector<Item> operands;
};

Condition parse_condition(const Item& when);

/// Makes `step`, whose map is `item`, run only when its condition holds.
void add_guard(const Context& context, const Item& item, Step& step);

}  // namespace troupe::pipeline
