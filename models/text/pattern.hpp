// Searching text for a string or a regular expression.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "models/text/json.hpp"

namespace troupe::text {

using OnMatch = std::function<void(size_t begin, size_t end)>;
/// Reports each match in a text, in order and without overlaps. It is thread-safe.
using Pattern = std::function<void(std::string_view text, const OnMatch& on_match)>;

/// An empty string matches nothing.
Pattern literal_pattern(std::string literal);
/// From {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const Json& spec);

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view with);

}  // namespace troupe::text
