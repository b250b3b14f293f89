#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "models/text/json.hpp"

namespace troupe::text {

/// The files of a Hugging Face folder that bear on its tokenizer.
class Folder {
 public:
  explicit Folder(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Reads tokenizer.json, or makes its equivalent from older files.
  [[nodiscard]] Json tokenizer() const;
  /// tokenizer_config.json, or null.
  [[nodiscard]] const Json& settings() const { return settings_; }
  /// config.json, or null.
  [[nodiscard]] const Json& model() const { return model_; }

  /// The length at which the model's own library truncates.
  [[nodiscard]] std::optional<size_t> max_length() const;
  /// The token named for a role such as "pad_token", or else `usual`.
  [[nodiscard]] std::string_view special_token(std::string_view role,
                                               std::string_view usual = {}) const;
  /// Every token that is named for a role, or as an additional special token.
  [[nodiscard]] std::vector<std::string_view> special_tokens() const;

 private:
  [[nodiscard]] Json special_entry(std::string_view key) const;

  std::filesystem::path path_;
  Json settings_;
  Json roles_;
  Json model_;
};

/// The tokenizer.json that `transformers` would make from vocab.txt, or from vocab.json and
/// merges.txt.
Json convert_vocabulary_files(const Folder& folder);

}  // namespace troupe::text
