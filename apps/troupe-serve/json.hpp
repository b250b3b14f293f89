// Checked reading of JSON bodies.
#pragma once

#include <boost/json/value.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::serve {

namespace json = boost::json;

/// Throws unless `text` is a JSON object within the limits. No text at all counts as an empty one.
///
/// With `lists`, each list that is the "data" of an object in a list is left unparsed: its text is
/// added to `lists`, and its position there stands in its place.
json::object parse_object(std::string_view text, std::vector<std::string_view>* lists = nullptr);
/// The text of the list that `stand_in` took the place of.
std::string_view cut_list(const json::array& stand_in, std::span<const std::string_view> lists);
/// Parses that text, within the same limits.
json::value parse_list(std::string_view text);

// A member that is missing or null gives nothing. One of the wrong type is an error.
const json::value* find(const json::object& object, std::string_view key);
const json::object& object_in(const json::object& object, std::string_view key);
const json::array* list_in(const json::object& object, std::string_view key);
std::optional<std::string_view> text_in(const json::object& object, std::string_view key);
std::optional<bool> flag_in(const json::object& object, std::string_view key);
/// A whole number that is not negative. It may be written as a string.
std::optional<int64_t> count_in(const json::object& object, std::string_view key);

/// Throws, naming the key, if there is no value.
[[noreturn]] void report_missing(std::string_view key);
template <class Found>
decltype(auto) required(const json::object& object, std::string_view key,
                        Found (*read)(const json::object&, std::string_view)) {
  const Found found = read(object, key);
  if (!found) report_missing(key);
  if constexpr (std::is_pointer_v<Found>) {
    return *found;
  } else {
    return typename Found::value_type(*found);
  }
}

}  // namespace troupe::serve
