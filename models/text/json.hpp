// Checked reading of the JSON files in a model's folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace boost::json {
class value;  // NOLINT(readability-identifier-naming): Boost names it.
}

namespace troupe::text {

using TokenId = int32_t;

/// The contents of a file, which must be UTF-8.
std::string read_text_file(const std::filesystem::path& file);

/// A part of a JSON document, which it keeps alive. Every error names the file and the path to the
/// part. A missing member is null, and so are the members of null.
class Json {
 public:
  Json(std::string name, boost::json::value root);
  /// Null if there is no such file.
  static Json read(const std::filesystem::path& file);

  /// False for null.
  explicit operator bool() const;
  [[nodiscard]] bool is_string() const;
  [[nodiscard]] bool is_array() const;
  [[nodiscard]] bool is_object() const;

  [[nodiscard]] Json operator[](std::string_view key) const;
  /// A member that must be there.
  [[nodiscard]] Json at(std::string_view key) const;
  /// The items of an array, of which null has none.
  [[nodiscard]] std::vector<Json> items() const;
  /// The items of an array that must have two.
  [[nodiscard]] std::pair<Json, Json> pair() const;
  [[nodiscard]] std::vector<std::pair<std::string_view, Json>> members() const;

  [[nodiscard]] std::string_view string() const;
  [[nodiscard]] double number() const;
  /// An integer in [0, 2^31).
  [[nodiscard]] int32_t index() const;
  [[nodiscard]] std::string_view string_or(std::string_view otherwise) const;
  [[nodiscard]] bool flag_or(bool otherwise) const;
  /// The "type" member, by which a component is known.
  [[nodiscard]] std::string_view type() const { return at("type").string(); }

  [[noreturn]] void reject(std::string_view problem) const;
  /// Throws that the `kind` of thing called `name` is not supported.
  [[noreturn]] void refuse(std::string_view kind, std::string_view name) const;

 private:
  struct Document;

  [[nodiscard]] Json part(const boost::json::value* value) const;
  [[nodiscard]] std::string place() const;

  std::shared_ptr<const Document> document_;
  const boost::json::value* value_;
};

}  // namespace troupe::text
