#pragma once

#include <optional>
#include <string_view>

#include "models/text/added_tokens.hpp"
#include "models/text/folder.hpp"
#include "models/text/row_format.hpp"

namespace troupe::text {

/// Turns text into ids, as a folder's files say. It is immutable, and so thread-safe.
class Tokenizer {
 public:
  explicit Tokenizer(const Folder& folder) : Tokenizer(folder, folder.tokenizer()) {}

  /// The texts must pass `check_text`. Without a `max_length`, the folder's applies.
  [[nodiscard]] Row encode(std::string_view text, std::optional<std::string_view> pair,
                           std::optional<size_t> max_length) const;
  [[nodiscard]] TokenId padding() const { return padding_; }

 private:
  Tokenizer(const Folder& folder, const Json& spec);

  [[nodiscard]] Ids ids_of(std::string_view text) const;

  Normalizer normalizer_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  PreTokenizer pre_tokenizer_;
  WordModel model_;
  RowFormat single_;
  RowFormat pair_;
  Truncation truncation_;
  TokenId padding_;
};

}  // namespace troupe::text
