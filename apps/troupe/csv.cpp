// Tables as spreadsheets and people write them.
#include <algorithm>

#include "apps/troupe/records.hpp"
#include "memory/check.hpp"
#include "memory/limits.hpp"
#include "memory/names.hpp"

namespace troupe {
namespace {

/// No line holds it, so it stands for a table of one column.
constexpr char no_separator = '\n';
constexpr size_t title_lines = 50;

/// Splits a row into its cells. A cell in quotes may go on over more lines, which `more` gives.
std::vector<std::string> split(std::string_view line, char separator,
                               const std::function<const std::string*()>& more) {
  std::vector<std::string> cells;
  for (;; line.remove_prefix(1)) {
    std::string& cell = cells.emplace_back();
    const size_t start = line.find_first_not_of(' ');
    if (start == std::string_view::npos || line[start] != '"') {
      cell = line.substr(0, line.find(separator));
      line.remove_prefix(cell.size());
    } else {
      for (line.remove_prefix(start + 1);;) {
        const size_t quote = line.find('"');
        cell += line.substr(0, quote);
        if (quote == std::string_view::npos) {
          const std::string* next = cell.size() <= limits::row_bytes ? more() : nullptr;
          if (next == nullptr) fail("the quote that opens cell {} is never closed", cells.size());
          cell += '\n';
          line = *next;
          continue;
        }
        line.remove_prefix(quote + 1);
        if (!line.starts_with('"')) break;
        cell += '"';
        line.remove_prefix(1);
      }
      line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
      if (!line.empty() && line[0] != separator) {
        fail("cell {} goes on after its closing quote; write a quote within quotes twice",
             cells.size());
      }
    }
    if (line.empty()) return cells;
  }
}

/// Reads one row. If it is malformed, only its first line is used up.
std::vector<std::string> read_row(const Line& first, char separator, Lines& lines) {
  std::deque<Line> taken;
  try {
    return split(first.text, separator, [&]() -> const std::string* {
      auto line = lines.next();
      return line ? &taken.emplace_back(*std::move(line)).text : nullptr;
    });
  } catch (const Error&) {
    for (; !taken.empty(); taken.pop_back()) lines.unread(std::move(taken.back()));
    throw;
  }
}

struct Header {
  char separator = no_separator;
  size_t width = 0;
  /// Whether its names were set off by spaces, as its values then are.
  bool padded = false;
  std::vector<size_t> positions;
};

/// Tries each separator on one line. It notes in `nearest` why the best of them fails.
std::optional<Header> match_header(const Line& line, const std::vector<std::string>& columns,
                                   std::pair<size_t, std::string>& nearest) {
  std::optional<Header> best;
  for (const char separator : {no_separator, ',', ';', '\t', '|'}) {
    Header header{separator};
    try {
      auto names = split(line.text, separator, [] { return nullptr; });
      for (std::string& name : names) {
        header.padded = header.padded || name.starts_with(' ');
        name = std::string(trimmed(name));
      }
      header.width = names.size();
      header.positions = find_columns(names, columns);
      if (!best || header.width > best->width) best = std::move(header);
    } catch (const Error& error) {
      if (header.width > nearest.first && nearest.first < 2) {
        nearest = {header.width, fmt::format("{}: {}", line.number, error.what())};
      }
    }
  }
  return best;
}

Header find_header(Lines& lines, const std::vector<std::string>& columns) {
  std::pair<size_t, std::string> nearest{0, " it is empty, with no header"};
  for (size_t i = 0; i < title_lines; ++i) {
    const auto line = lines.next();
    if (!line) break;
    if (trimmed(line->text).empty()) continue;
    if (auto header = match_header(*line, columns, nearest)) return *std::move(header);
  }
  fail("{}:{}", lines.name(), nearest.second);
}

}  // namespace

Records read_csv(Lines& lines, const std::vector<std::string>& columns) {
  const Header header = find_header(lines, columns);
  const auto next = [&lines, header]() -> std::optional<Record> {
    const auto is_blank = [](std::string_view cell) { return trimmed(cell).empty(); };
    while (const auto line = lines.next()) {
      Record record{line->number};
      try {
        auto cells = read_row(*line, header.separator, lines);
        if (header.width == 1 ? is_blank(line->text) : std::ranges::all_of(cells, is_blank))
          continue;
        while (cells.size() > header.width && is_blank(cells.back())) cells.pop_back();
        if (cells.size() != header.width) {
          fail("it has {} cells, but the header has {}", cells.size(), header.width);
        }
        for (const size_t i : header.positions) {
          record.cells.push_back({header.padded ? std::string(trimmed(cells[i])) : cells[i]});
        }
      } catch (const Error& error) {
        record.problem = error.what();
      }
      return record;
    }
    return std::nullopt;
  };
  return {next, header.separator == ';'};
}

}  // namespace troupe
