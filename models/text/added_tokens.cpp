#include "models/text/added_tokens.hpp"

#include <deque>

#include "models/text/unicode.hpp"

namespace troupe::text {
namespace {

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return word_chars().is_at(text, end) ||
         (begin > 0 && word_chars().is_at(text, previous_start(text, begin)));
}

}  // namespace

AddedTokens::AddedTokens(const Json& list, const Normalizer& normalizer) {
  std::deque<std::string> normalized;
  std::vector<Trie::Entry> entries;
  for (const Json& token : list.items()) {
    const bool special = token["special"].flag_or(false);
    if (token["normalized"].flag_or(!special) != static_cast<bool>(normalizer)) continue;
    std::string_view content = token.at("content").string();
    if (normalizer) content = normalized.emplace_back(normalizer(content));
    entries.push_back({content, static_cast<int32_t>(tokens_.size())});
    tokens_.push_back({token.at("id").index(), token["single_word"].flag_or(false),
                       token["lstrip"].flag_or(false), token["rstrip"].flag_or(false)});
  }
  contents_ = Trie(std::move(entries));
}

void AddedTokens::split(Piece piece, Ids& ids, const OnPiece& between) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  for (size_t at = 0; at < text.size() && !tokens_.empty();) {
    const Trie::Match match = contents_.longest_prefix(text.substr(at));
    if (match.size == 0) {
      ++at;
      continue;
    }
    const Token& token = tokens_[static_cast<size_t>(match.value)];
    size_t begin = at;
    at += match.size;
    if (token.single_word && touches_word(text, begin, at)) continue;
    if (done < begin && token.strips_left) {
      begin = done + whitespace().skip_back(text.substr(done, begin - done));
    }
    if (done < begin) between(piece.part(done, begin));
    ids.push_back(token.id);
    done = token.strips_right ? whitespace().skip(text, std::max(done, at)) : at;
  }
  if (done < text.size()) between(piece.part(done, text.size()));
}

}  // namespace troupe::text
