#include "memory/names.hpp"

#include <algorithm>
#include <numeric>

#include "memory/check.hpp"

namespace troupe {
namespace {

/// The fewest letters to add, drop, change or swap with a neighbour to turn `a` into `b`.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    const std::vector<size_t> before = std::exchange(above, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t changed = above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, changed});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], before[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::string_view without_mark(std::string_view text) {
  constexpr std::string_view mark = "\uFEFF";
  return text.substr(text.starts_with(mark) ? mark.size() : 0);
}

bool store_exactly(int64_t number, DType dtype, void* target) {
  int64_t stored = 0;
  convert(DType::int64, &number, dtype, target, 1);
  convert(dtype, target, DType::int64, &stored, 1);
  return stored == number && (number >= 0 || !is_unsigned(dtype));
}

std::string quote_list(const std::vector<std::string_view>& names, std::string_view last) {
  constexpr size_t shown = 16;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), shown); ++i) {
    if (i != 0) text += i + 1 == names.size() ? fmt::format(" {} ", last) : ", ";
    text += fmt::format("\"{}\"", names[i]);
  }
  return names.size() > shown ? fmt::format("{} {} {} more", text, last, names.size() - shown)
                              : text;
}

std::string suggest(std::string_view name, const std::vector<std::string_view>& known) {
  constexpr size_t compared = 128;
  const auto tail = [=](std::string_view text) {
    return lower_case(text.substr(text.size() - std::min(text.size(), compared)));
  };
  const std::string typed = tail(name);
  size_t least = std::max<size_t>(typed.size() / 3, 1) + 1;
  std::string_view nearest;
  for (const std::string_view candidate : known) {
    const size_t distance = edit_distance(typed, tail(candidate));
    if (distance >= least) continue;
    least = distance;
    nearest = candidate;
  }
  if (!nearest.empty()) return fmt::format("; did you mean \"{}\"?", nearest);
  if (known.empty()) return {};
  return (known.size() == 1 ? "; the only choice is " : "; the choices are ") + quote_list(known);
}

}  // namespace troupe
