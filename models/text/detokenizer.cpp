#include "models/text/detokenizer.hpp"

#include <numeric>

#include "memory/check.hpp"
#include "models/text/vocabulary.hpp"

namespace troupe::text {

Detokenizer::Detokenizer(const Folder& folder)
    : cleans_up_(folder.settings()["clean_up_tokenization_spaces"].flag_or(true)) {
  const Json spec = folder.tokenizer();
  decoder_ = read_decoder(spec["decoder"]);

  const Vocabulary vocabulary(spec.at("model"));
  for (const auto& [token, id] : vocabulary.entries()) tokens_[id] = token;
  const std::vector<std::string_view> named = folder.special_tokens();
  for (const std::string_view token : named) {
    if (const auto id = vocabulary.find(token)) tokens_[*id].reset();
  }
  for (const Json& added : spec["added_tokens"].items()) {
    const std::string_view content = added.at("content").string();
    std::optional<std::string>& token = tokens_[added.at("id").index()];
    token = content;
    if (added["special"].flag_or(false) || std::ranges::count(named, content) > 0) token.reset();
  }
}

std::string Detokenizer::decode(std::span<const int64_t> ids) const {
  std::vector<std::string> tokens;
  for (const int64_t id : ids) {
    const auto found = tokens_.find(id);
    if (found == tokens_.end()) fail("the id {} is not among the {} tokens", id, tokens_.size());
    if (found->second) tokens.push_back(*found->second);
  }
  decoder_(tokens);
  std::string text = std::accumulate(tokens.begin(), tokens.end(), std::string());
  return cleans_up_ ? clean_up_spaces(std::move(text)) : text;
}

}  // namespace troupe::text
