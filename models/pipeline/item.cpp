#include "models/pipeline/item.hpp"

#include <cmath>
#include <set>

#include "memory/names.hpp"

namespace troupe::pipeline {
namespace {

template <class T>
std::optional<T> parse(const Item& item) {
  return item.kind == Item::Kind::scalar && !item.quoted ? parse_number<T>(item.text)
                                                         : std::nullopt;
}

[[noreturn]] void expected(const Item& item, std::string_view wanted) {
  constexpr std::array<std::string_view, 4> kinds{"nothing", "", "a list", "a map"};
  if (item.kind == Item::Kind::scalar) item.reject("expected {}, not \"{}\"", wanted, item.text);
  item.reject("expected {}, not {}", wanted, kinds[static_cast<size_t>(item.kind)]);
}

template <class Read>
auto read_all(std::span<const Item> items, const Read& read) {
  std::vector<decltype(read(items[0]))> values;
  values.reserve(items.size());
  for (const Item& item : items) values.push_back(read(item));
  return values;
}

}  // namespace

std::string Item::place() const { return fmt::format("{}:{}:{}", *file, line, column); }

Error Item::problem(std::string_view message) const {
  return Error(fmt::format("{}: {}", place(), message));
}

std::optional<double> Item::as_number() const {
  if (const auto number = parse<double>(*this); number && std::isfinite(*number)) return number;
  const std::string lower = quoted ? "" : lower_case(text);
  if (lower == ".nan") return NAN;
  if (lower == ".inf" || lower == "+.inf" || lower == "-.inf") {
    return lower.starts_with('-') ? -INFINITY : INFINITY;
  }
  return std::nullopt;
}

std::optional<int64_t> Item::as_integer() const { return parse<int64_t>(*this); }

std::optional<bool> Item::as_flag() const {
  const std::string lower = quoted ? "" : lower_case(text);
  return lower == "true" || lower == "false" ? std::optional(lower == "true") : std::nullopt;
}

const std::string& Item::word() const {
  if (kind != Kind::scalar) expected(*this, "a name or text");
  return text;
}

double Item::number() const {
  const auto value = as_number();
  if (!value) expected(*this, "a number");
  return *value;
}

int64_t Item::integer(int64_t least, int64_t most) const {
  const auto value = as_integer();
  if (!value) expected(*this, "a whole number");
  if (*value < least) reject("it must be at least {}, not {}", least, *value);
  if (*value > most) reject("it must be at most {}, not {}", most, *value);
  return *value;
}

bool Item::flag() const {
  const std::string lower = lower_case(text);
  if (lower == "true" || lower == "yes" || lower == "on") return true;
  if (lower == "false" || lower == "no" || lower == "off") return false;
  expected(*this, "true or false");
}

size_t Item::choice(const std::vector<std::string_view>& choices) const {
  const auto found = std::ranges::find(choices, lower_case(word()));
  if (found == choices.end()) expected(*this, quote_list(choices, "or"));
  return static_cast<size_t>(found - choices.begin());
}

std::filesystem::path Item::path() const {
  if (kind != Kind::scalar || text.empty()) expected(*this, "a path");
  return std::filesystem::path(*file).parent_path() / text;
}

std::span<const Item> Item::list() const {
  return kind == Kind::list ? std::span<const Item>(items) : std::span(this, 1);
}

Attribute Item::attribute() const {
  if (kind != Kind::list) {
    if (const auto value = as_flag()) return int64_t{*value ? 1 : 0};
    if (const auto value = as_integer()) return *value;
    if (const auto value = as_number()) return static_cast<float>(*value);
    return word();
  }
  if (std::ranges::all_of(items, [](const Item& item) { return item.as_integer().has_value(); })) {
    return read_all(items, [](const Item& item) { return item.integer(); });
  }
  if (items[0].as_number()) {
    return read_all(items, [](const Item& item) { return static_cast<float>(item.number()); });
  }
  return read_all(items, [](const Item& item) { return item.word(); });
}

const Item* Item::find(std::string_view key) const {
  for (size_t i = 0; i < keys.size(); ++i) {
    if (lower_case(keys[i].text) == key) return &items[i];
  }
  return nullptr;
}

void Item::require_map() const {
  if (kind != Kind::map) expected(*this, "a map of keys and values");
}

void Item::check_keys(const std::vector<std::string_view>& known, Problems& problems) const {
  require_map();
  std::set<std::string> seen;
  for (const Item& key : keys) {
    const std::string lower = lower_case(key.text);
    if (std::ranges::find(known, lower) == known.end()) {
      problems.push_back(
          key.problem(fmt::format("unknown key \"{}\"{}", key.text, suggest(key.text, known))));
    } else if (!seen.insert(lower).second) {
      problems.push_back(key.problem(fmt::format("the key \"{}\" is given twice", lower)));
    }
  }
}

}  // namespace troupe::pipeline
