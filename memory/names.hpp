// Reading the names and numbers that users type.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "memory/dtype.hpp"

namespace troupe {

/// With the letters of ASCII in lower case.
std::string lower_case(std::string_view text);

/// Without the white space at either end.
std::string_view trimmed(std::string_view text);

/// Without the byte-order mark that some editors put at the start of a UTF-8 file.
std::string_view without_mark(std::string_view text);

/// Nothing unless the whole of `text` is a number that `T` holds.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

/// Writes `number` to `target` as an element of `dtype`, and says whether that can hold it.
bool store_exactly(int64_t number, DType dtype, void* target);

/// `"a", "b" and "c"`, with `last` before the last. A long list is cut short.
std::string quote_list(const std::vector<std::string_view>& names, std::string_view last = "and");

/// What to add to a message about an unknown name: `; did you mean "near"?`, or else
/// `; the choices are "a" and "b"`.
std::string suggest(std::string_view name, const std::vector<std::string_view>& known);

}  // namespace troupe
