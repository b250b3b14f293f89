#include "memory/check.hpp"

#include <array>
#include <new>

namespace troupe {

Error Error::reworded(const std::string& message) const {
  Error error = *this;
  static_cast<std::runtime_error&>(error) = std::runtime_error(message);
  return error;
}

Error Error::within(std::string_view place) const {
  const std::string prefix = std::string(place) + ':';
  return std::string_view(what()).starts_with(prefix) ? *this : reworded(prefix + ' ' + what());
}

Error Error::in_row(std::optional<int64_t> row) const {
  const auto mention = [](std::optional<int64_t> number) {
    return number ? fmt::format("row {}: ", *number) : "";
  };
  std::string message = what();
  const size_t cause_length = row_ ? cause_length_ : message.size();
  const size_t old_length = mention(row_).size();
  message.replace(message.size() - cause_length - old_length, old_length, mention(row));
  Error error = reworded(message);
  error.row_ = row;
  error.cause_length_ = cause_length;
  return error;
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error("out of memory", Error::Kind::out_of_memory);
  } catch (const std::exception& error) {
    return Error(error.what());
  } catch (...) {
    return Error("unknown exception");
  }
}

void throw_if_any(std::span<const Error> problems) {
  if (problems.empty()) return;
  std::string lines;
  Error::Kind kind = problems[0].kind();
  for (const Error& problem : problems) {
    lines += (lines.empty() ? "" : "\n") + std::string(problem.what());
    if (problem.kind() != kind) kind = Error::Kind::invalid;
  }
  throw Error(lines, kind);
}

std::string format_bytes(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, units[unit]);
}

}  // namespace troupe
