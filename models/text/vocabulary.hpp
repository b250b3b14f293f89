#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <optional>
#include <string>
#include <vector>

#include "models/text/json.hpp"
#include "models/text/trie.hpp"

namespace troupe::text {

/// The tokens of the "model" of a tokenizer.json. They point into the document, which it holds.
class Vocabulary {
 public:
  explicit Vocabulary(Json model);

  [[nodiscard]] const std::vector<Trie::Entry>& entries() const { return entries_; }
  [[nodiscard]] std::optional<TokenId> find(std::string_view token) const;
  /// Blames `source` if there is no such token.
  [[nodiscard]] TokenId at(std::string_view token, const Json& source) const;

 private:
  Json model_;
  std::vector<Trie::Entry> entries_;
  boost::unordered_flat_map<std::string_view, TokenId, std::hash<std::string_view>> ids_;
};

/// Spells text that has no token with tokens such as "<0x41>", if the model asks for that.
class ByteFallback {
 public:
  ByteFallback(const Json& model, const Vocabulary& vocabulary);

  /// Returns false, and appends nothing, unless every byte has a token.
  bool append(std::string_view text, std::vector<TokenId>& ids) const;

 private:
  std::array<std::optional<TokenId>, 256> ids_;
};

}  // namespace troupe::text
