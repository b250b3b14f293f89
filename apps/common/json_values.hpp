// Values as JSON: nested lists, with NaN and the infinities as "NaN", "Infinity" and "-Infinity".
#pragma once

#include <string>
#include <string_view>

#include "memory/value.hpp"

namespace troupe {

/// Throws, giving the position, for ragged lists and for elements that `dtype` cannot hold.
Tensor parse_json_tensor(std::string_view text, DType dtype);

/// Floats get the fewest digits that read back exactly. Strings that are `files` are in base64.
std::string to_json(const Value& value, bool files = false);
/// A byte that is not part of any UTF-8 character becomes U+FFFD.
std::string json_string(std::string_view text);

bool is_utf8(std::string_view text);
std::string to_base64(std::string_view bytes);

}  // namespace troupe
