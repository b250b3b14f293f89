#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "models/text/json.hpp"

namespace troupe::generate {

using Token = text::TokenId;

/// What a folder's tokenizer calls each token. It is empty if the folder has no tokenizer.
struct TokenNames {
  explicit TokenNames(const std::filesystem::path& folder);

  [[nodiscard]] std::optional<Token> find(std::string_view name) const;

  std::unordered_map<std::string, Token> ids;
  std::vector<Token> special;
  std::optional<Token> unknown;
};

/// Throws if two tokenizers give one id to different tokens.
void require_same_tokens(const TokenNames& first, const TokenNames& other);

}  // namespace troupe::generate
