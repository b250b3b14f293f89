#include "models/text/vocabulary.hpp"

#include <algorithm>

#include "memory/check.hpp"

namespace troupe::text {

Vocabulary::Vocabulary(Json model) : model_(std::move(model)) {
  const Json vocab = model_.at("vocab");
  if (vocab.is_array()) {
    for (const Json& scored : vocab.items()) {
      entries_.push_back({scored.pair().first.string(), static_cast<TokenId>(entries_.size())});
    }
  } else {
    for (const auto& [token, id] : vocab.members()) entries_.push_back({token, id.index()});
  }
  ids_.reserve(entries_.size());
  for (const auto& [token, id] : entries_) ids_[token] = id;
}

std::optional<TokenId> Vocabulary::find(std::string_view token) const {
  const auto found = ids_.find(token);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

TokenId Vocabulary::at(std::string_view token, const Json& source) const {
  const auto id = find(token);
  if (!id) source.reject(fmt::format("\"{}\" is not in the vocabulary", token));
  return *id;
}

ByteFallback::ByteFallback(const Json& model, const Vocabulary& vocabulary) {
  if (!model["byte_fallback"].flag_or(false)) return;
  for (size_t byte = 0; byte < ids_.size(); ++byte) {
    ids_[byte] = vocabulary.find(fmt::format("<0x{:02X}>", byte));
  }
}

bool ByteFallback::append(std::string_view text, std::vector<TokenId>& ids) const {
  const auto id_of = [&](char byte) { return ids_[static_cast<uint8_t>(byte)]; };
  if (!std::ranges::all_of(text, [&](char byte) { return id_of(byte).has_value(); })) return false;
  for (const char byte : text) ids.push_back(*id_of(byte));
  return true;
}

}  // namespace troupe::text
