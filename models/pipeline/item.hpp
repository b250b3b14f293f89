// A YAML document whose every part knows its line and column.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/attributes.hpp"

namespace troupe::pipeline {

/// Everything that is wrong with a file, so that it can be said at once.
using Problems = std::vector<Error>;

/// A scalar, list or map. Its accessors throw a located error if it is not what they read.
struct Item {
  enum class Kind : uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string text;
  bool quoted = false;
  /// A list's items, or a map's values.
  std::vector<Item> items;
  std::vector<Item> keys;
  std::shared_ptr<const std::string> file;
  int line = 1;
  int column = 1;

  /// "vote.yaml:7:3".
  [[nodiscard]] std::string place() const;
  [[nodiscard]] Error problem(std::string_view message) const;
  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    throw problem(fmt::format(format, std::forward<Args>(args)...));
  }

  // These three give nothing if it is another kind of thing, or is in quotes.
  [[nodiscard]] std::optional<double> as_number() const;
  [[nodiscard]] std::optional<int64_t> as_integer() const;
  [[nodiscard]] std::optional<bool> as_flag() const;

  [[nodiscard]] const std::string& word() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] int64_t integer(int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;
  [[nodiscard]] bool flag() const;
  /// The position of its word among `choices`, in any letter case.
  [[nodiscard]] size_t choice(const std::vector<std::string_view>& choices) const;
  /// A path, which is relative to the file.
  [[nodiscard]] std::filesystem::path path() const;
  /// A list's items. Anything else is a list of one.
  [[nodiscard]] std::span<const Item> list() const;
  /// A number, flag or word, or a list of them. Numbers are integers if they all can be.
  [[nodiscard]] Attribute attribute() const;

  /// The value of a key that Troupe defines, in any letter case. Null if there is none.
  [[nodiscard]] const Item* find(std::string_view key) const;
  /// Throws unless it is a map, and notes each of its keys that is not `known`.
  void check_keys(const std::vector<std::string_view>& known, Problems& problems) const;
  void require_map() const;
};

/// The text of a UTF-8 file, whose lines then end in LF or CRLF.
std::string read_typed_file(const std::filesystem::path& path);

/// Throws if the file is not YAML, and notes its duplicate keys.
Item read_yaml(const std::filesystem::path& path, Problems& problems);

}  // namespace troupe::pipeline
