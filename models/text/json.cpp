#include "models/text/json.hpp"

#include <boost/json/stream_parser.hpp>
#include <boost/json/value.hpp>
#include <fstream>
#include <optional>

#include "memory/check.hpp"
#include "memory/names.hpp"
#include "models/text/unicode.hpp"

namespace troupe::text {
namespace {

namespace json = boost::json;

/// Paths are found by search, so that only errors pay for them.
std::optional<std::string> path_to(const json::value* target, const json::value& from) {
  if (target == &from) return "";
  if (const json::object* object = from.if_object()) {
    for (const auto& member : *object) {
      if (const auto rest = path_to(target, member.value())) {
        return fmt::format(".{}{}", std::string_view(member.key()), *rest);
      }
    }
  } else if (const json::array* array = from.if_array()) {
    for (size_t i = 0; i < array->size(); ++i) {
      if (const auto rest = path_to(target, (*array)[i])) return fmt::format("[{}]{}", i, *rest);
    }
  }
  return std::nullopt;
}

[[noreturn]] void fail_at(const std::filesystem::path& file, std::string_view text, size_t at,
                          std::string_view problem) {
  const auto line = 1 + std::ranges::count(text.substr(0, at), '\n');
  fail("{}:{}: {} at byte {}", file.string(), line, problem, at);
}

}  // namespace

std::string read_text_file(const std::filesystem::path& file) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(file, error);
  if (error) fail("{}: {}", file.string(), error.message());
  std::string text(size, '\0');
  if (!std::ifstream(file, std::ios::binary).read(text.data(), std::ssize(text))) {
    fail("{}: cannot be read", file.string());
  }
  if (const size_t at = find_invalid_utf8(text); at != std::string::npos) {
    fail_at(file, text, at, "invalid UTF-8");
  }
  return std::string(without_mark(text));
}

struct Json::Document {
  std::string name;
  json::value root;
};

Json::Json(std::string name, json::value root)
    : document_(std::make_shared<Document>(std::move(name), std::move(root))),
      value_(&document_->root) {}

Json Json::read(const std::filesystem::path& file) {
  if (!std::filesystem::exists(file)) return {file.string(), nullptr};
  const std::string text = read_text_file(file);
  json::stream_parser parser;
  json::error_code error;
  const size_t parsed = parser.write(text, error);
  if (!error) parser.finish(error);
  if (error) fail_at(file, text, parsed, error.message());
  return {file.string(), parser.release()};
}

Json::operator bool() const { return !value_->is_null(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_array() const { return value_->is_array(); }
bool Json::is_object() const { return value_->is_object(); }

Json Json::operator[](std::string_view key) const {
  static const json::value null;
  if (!*this) return *this;
  if (!is_object()) reject("expected an object");
  const json::value* member = value_->get_object().if_contains(key);
  return part(member != nullptr ? member : &null);
}

Json Json::at(std::string_view key) const {
  Json member = (*this)[key];
  if (!member) reject(fmt::format("\"{}\" is missing", key));
  return member;
}

std::vector<Json> Json::items() const {
  if (!*this) return {};
  if (!is_array()) reject("expected an array");
  std::vector<Json> result;
  result.reserve(value_->get_array().size());
  for (const json::value& item : value_->get_array()) result.push_back(part(&item));
  return result;
}

std::pair<Json, Json> Json::pair() const {
  const json::array* array = value_->if_array();
  if (array == nullptr || array->size() != 2) reject("expected an array of two items");
  return {part(&array->front()), part(&array->back())};
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  if (!*this) return {};
  if (!is_object()) reject("expected an object");
  std::vector<std::pair<std::string_view, Json>> result;
  for (const auto& member : value_->get_object()) {
    result.emplace_back(member.key(), part(&member.value()));
  }
  return result;
}

std::string_view Json::string() const {
  if (!is_string()) reject("expected a string");
  return value_->get_string();
}

double Json::number() const {
  if (!value_->is_number()) reject("expected a number");
  return value_->to_number<double>();
}

int32_t Json::index() const {
  json::error_code error;
  const auto result = value_->to_number<int32_t>(error);
  if (error || result < 0) reject(fmt::format("expected an integer from 0 to {}", INT32_MAX));
  return result;
}

std::string_view Json::string_or(std::string_view otherwise) const {
  return *this ? string() : otherwise;
}

bool Json::flag_or(bool otherwise) const {
  if (!*this) return otherwise;
  if (!value_->is_bool()) reject("expected true or false");
  return value_->get_bool();
}

void Json::reject(std::string_view problem) const { fail("{}: {}", place(), problem); }

void Json::refuse(std::string_view kind, std::string_view name) const {
  unsupported("{}: the {} \"{}\" is not supported", place(), kind, name);
}

Json Json::part(const json::value* value) const {
  Json result = *this;
  result.value_ = value;
  return result;
}

std::string Json::place() const {
  const std::string path = path_to(value_, document_->root).value_or("");
  if (path.empty()) return document_->name;
  return document_->name + ": " + path.substr(path.starts_with('.') ? 1 : 0);
}

}  // namespace troupe::text
