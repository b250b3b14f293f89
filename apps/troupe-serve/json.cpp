#include "apps/troupe-serve/json.hpp"

#include <boost/json.hpp>

#include "apps/troupe-serve/http.hpp"
#include "apps/troupe-serve/limits.hpp"
#include "memory/check.hpp"
#include "memory/names.hpp"

namespace troupe::serve {
namespace {

/// Where the string that opens at `at` closes, or the end of the text.
size_t closing_quote(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  return std::min(at, text.size());
}

/// The list that `text` starts with, or nothing if it never closes.
std::string_view leading_list(std::string_view text) {
  size_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      at = closing_quote(text, at);
    } else if (text[at] == '[') {
      ++depth;
    } else if (text[at] == ']' && --depth == 0) {
      return text.substr(0, at + 1);
    }
  }
  fail("the body is not valid JSON: a list of \"data\" never ends");
}

/// Whether the text of a key, which may have escapes, spells "data".
bool is_data(std::string_view key) {
  if (key.find('\\') == std::string_view::npos) return key == "data";
  json::error_code ignored;
  return json::parse(fmt::format("\"{}\"", key), ignored) == "data";
}

/// A parsed value takes up to 12 times the bytes of its text, so the values are counted first.
/// Returns the text with the "data" lists cut out, if there are any.
std::string survey(std::string_view text, std::vector<std::string_view>* lists) {
  constexpr size_t depth_of_data = 3;
  std::string rest;
  size_t copied = 0;
  size_t depth = 0;
  size_t values = 0;
  std::string_view last_string;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      const size_t start = at + 1;
      at = closing_quote(text, at);
      last_string = text.substr(start, at - start);
    } else if (c == '[' && lists != nullptr && depth == depth_of_data && is_data(last_string)) {
      rest += text.substr(copied, at - copied);
      rest += fmt::format("[{}]", lists->size());
      copied = at + lists->emplace_back(leading_list(text.substr(at))).size();
      at = copied - 1;
      ++values;
    } else if (c == '[' || c == '{') {
      ++depth;
      ++values;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == ',') {
      ++values;
    }
    if (c == '[' || c == ',') last_string = {};
    if (values > limits::json_values)
      throw Refusal(Status::too_large, "the JSON is past the limit of {} values",
                    limits::json_values);
  }
  if (copied != 0) rest += text.substr(copied);
  return rest;
}

json::value parse(std::string_view text) {
  unsigned char stack[1024];
  json::parser parser({}, {.max_depth = limits::json_depth}, stack);
  parser.reset(json::make_shared_resource<json::monotonic_resource>());
  json::error_code error;
  const size_t at = parser.write(text, error);
  if (error == json::error::too_deep)
    fail("the JSON is past the limit of {} levels", limits::json_depth);
  if (error) {
    constexpr size_t shown = 24;
    fail("the body is not valid JSON: {} {}", error.message(),
         at < text.size() ? fmt::format("at \"{}\"", text.substr(at, shown)) : "at its end");
  }
  return parser.release();
}

template <class T>
const T* typed(const json::object& object, std::string_view key,
               const T* (json::value::*as)() const noexcept, std::string_view kind) {
  const json::value* value = find(object, key);
  if (value == nullptr) return nullptr;
  if (const T* found = (value->*as)()) return found;
  fail("\"{}\" must be {}", key, kind);
}

}  // namespace

json::object parse_object(std::string_view text, std::vector<std::string_view>* lists) {
  text = without_mark(text);
  if (text.empty()) return {};
  const std::string rest = survey(text, lists);
  json::value value = parse(rest.empty() ? text : rest);
  if (!value.is_object()) fail("the body must be a JSON object");
  return std::move(value.get_object());
}

std::string_view cut_list(const json::array& stand_in, std::span<const std::string_view> lists) {
  return lists[stand_in.at(0).to_number<size_t>()];
}

json::value parse_list(std::string_view text) {
  survey(text, nullptr);
  return parse(text);
}

const json::value* find(const json::object& object, std::string_view key) {
  const json::value* value = object.if_contains(key);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

const json::object& object_in(const json::object& object, std::string_view key) {
  static const json::object empty;
  const auto* found = typed<json::object>(object, key, &json::value::if_object, "an object");
  return found != nullptr ? *found : empty;
}

const json::array* list_in(const json::object& object, std::string_view key) {
  return typed<json::array>(object, key, &json::value::if_array, "a list");
}

std::optional<std::string_view> text_in(const json::object& object, std::string_view key) {
  const auto* found = typed<json::string>(object, key, &json::value::if_string, "a string");
  return found != nullptr ? std::optional<std::string_view>(*found) : std::nullopt;
}

std::optional<bool> flag_in(const json::object& object, std::string_view key) {
  const auto* found = typed<bool>(object, key, &json::value::if_bool, "true or false");
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

std::optional<int64_t> count_in(const json::object& object, std::string_view key) {
  const json::value* value = find(object, key);
  if (value == nullptr) return std::nullopt;
  int64_t count = -1;
  json::error_code error;
  if (const json::string* text = value->if_string()) {
    count = parse_number<int64_t>(*text).value_or(-1);
  } else {
    count = value->to_number<int64_t>(error);
  }
  if (error || count < 0) fail("\"{}\" must be a whole number, 0 or more", key);
  return count;
}

void report_missing(std::string_view key) { fail("\"{}\" is missing", key); }

}  // namespace troupe::serve
