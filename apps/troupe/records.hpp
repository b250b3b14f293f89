// Files of rows, as cells of text: CSV, JSON Lines and plain lines.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "apps/troupe/lines.hpp"

namespace troupe {

struct Cell {
  std::string text;
  /// Whether `text` is JSON's source for something other than a string.
  bool json = false;
};

struct Record {
  /// Where it starts.
  int64_t line = 0;
  /// One for each column that was asked for, unless there is a problem.
  std::vector<Cell> cells;
  std::string problem;
};

struct Records {
  /// Skips blank rows, and gives nothing at the end.
  std::function<std::optional<Record>()> next;
  /// Whether semicolons separate the cells, as they do where the decimal mark is a comma.
  bool semicolons = false;
};

/// Finds the header, below any title, and the separator. Throws if no line has all of `columns`.
Records read_csv(Lines& lines, const std::vector<std::string>& columns);
Records read_json_lines(Lines& lines, const std::vector<std::string>& columns);
/// Each line is the value of every column.
Records read_plain_lines(Lines& lines, size_t columns);

/// The position among `names` of each of `columns`: of the name that is equal to it, or else equal
/// but for letter case. Throws if one is missing or is there twice.
std::vector<size_t> find_columns(const std::vector<std::string>& names,
                                 const std::vector<std::string>& columns);

}  // namespace troupe
