#include "apps/troupe/records.hpp"

#include <boost/json.hpp>
#include <unordered_map>

#include "memory/check.hpp"
#include "memory/names.hpp"

namespace troupe {
namespace {

namespace json = boost::json;

/// Cuts an object into its members, keeping the source of their numbers, which parsing would round.
class ObjectReader {
 public:
  explicit ObjectReader(std::string_view text) : size_(text.size()), rest_(text) {
    if (!skip('{')) {
      cells.push_back(value());
    } else {
      for (bool more = true; more ? !skip('}') : !expect('}'); more = skip(',')) {
        if (!rest_.starts_with('"')) reject();
        keys.push_back(value().text);
        expect(':');
        cells.push_back(value());
      }
    }
    if (!trimmed(rest_).empty()) reject();
  }

  /// Empty if the text is some other value, which is then the only cell.
  std::vector<std::string> keys;
  std::vector<Cell> cells;

 private:
  [[noreturn]] void reject() const {
    fail("it is not valid JSON at column {}; each line must hold one whole row",
         size_ - rest_.size() + 1);
  }

  bool skip(char wanted) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  bool expect(char wanted) {
    if (!skip(wanted)) reject();
    return true;
  }

  Cell value() {
    skip(' ');
    const std::string_view start = rest_;
    // Python writes these for floats.
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!start.starts_with(word)) continue;
      rest_.remove_prefix(word.size());
      return {std::string(word)};
    }
    parser_.reset();
    json::error_code error;
    rest_.remove_prefix(parser_.write_some(rest_.data(), rest_.size(), error));
    if (error) reject();
    if (start.starts_with('"')) return {std::string(parser_.release().get_string())};
    return {std::string(trimmed(start.substr(0, start.size() - rest_.size()))), true};
  }

  size_t size_;
  std::string_view rest_;
  json::parser parser_;
};

std::optional<Line> next_filled(Lines& lines) {
  auto line = lines.next();
  while (line && trimmed(line->text).empty()) line = lines.next();
  return line;
}

}  // namespace

std::vector<size_t> find_columns(const std::vector<std::string>& names,
                                 const std::vector<std::string>& columns) {
  std::unordered_multimap<std::string, size_t> positions;
  for (size_t i = 0; i < names.size(); ++i) positions.emplace(lower_case(names[i]), i);
  std::vector<size_t> found;
  for (const std::string& column : columns) {
    std::vector<size_t> matches;
    const auto [first, last] = positions.equal_range(lower_case(column));
    for (auto entry = first; entry != last; ++entry) matches.push_back(entry->second);
    const auto differs = [&](size_t i) { return names[i] != column; };
    if (!std::ranges::all_of(matches, differs)) std::erase_if(matches, differs);
    if (matches.empty()) {
      fail("there is no column \"{}\"{}", column, suggest(column, {names.begin(), names.end()}));
    }
    if (matches.size() > 1) fail("there are {} columns called \"{}\"", matches.size(), column);
    found.push_back(matches[0]);
  }
  return found;
}

Records read_json_lines(Lines& lines, const std::vector<std::string>& columns) {
  return {[&lines, columns]() -> std::optional<Record> {
    const auto line = next_filled(lines);
    if (!line) return std::nullopt;
    Record record{line->number};
    try {
      const ObjectReader object(line->text);
      if (object.keys.size() != object.cells.size() && columns.size() == 1) {
        record.cells = object.cells;
        return record;
      }
      for (const size_t i : find_columns(object.keys, columns))
        record.cells.push_back(object.cells[i]);
    } catch (const Error& error) {
      record.problem = error.what();
    }
    return record;
  }};
}

Records read_plain_lines(Lines& lines, size_t columns) {
  return {[&lines, columns]() -> std::optional<Record> {
    auto line = next_filled(lines);
    if (!line) return std::nullopt;
    return Record{line->number, std::vector<Cell>(columns, {std::move(line->text)})};
  }};
}

}  // namespace troupe
