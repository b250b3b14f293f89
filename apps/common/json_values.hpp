// Values as JSON: nested lists, with NaN and the infinities as "NaN", "Infinity" and "-Infinity".
#pragma once

#include <string>
#include <string_view>

#include "memory/value.hpp"

namespace troupe {

/// Throws, giving the position, for ragged lists and for elements that `dtype` cannot hold.
Tensor parse_json_tensor(std::string_view text, DType dtype);

/// Floats get the fewest digits that read back exactly.
std::string to_json(const Value& value);
std::string json_string(std::string_view text);

}  // namespace troupe
