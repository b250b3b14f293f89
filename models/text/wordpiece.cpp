// WordPiece: takes the longest token at each position, or calls the whole word unknown.
#include <algorithm>

#include "models/text/components.hpp"
#include "models/text/unicode.hpp"
#include "models/text/vocabulary.hpp"

namespace troupe::text {
namespace {

class WordPiece {
 public:
  WordPiece(const Json& spec, const Vocabulary& vocabulary)
      : starts_(vocabulary.entries()),
        unknown_(vocabulary.at(spec.at("unk_token").string(), spec)) {
    if (const Json limit = spec["max_input_chars_per_word"]) max_chars_ = limit.index();
    const std::string_view prefix = spec["continuing_subword_prefix"].string_or("##");
    std::vector<Trie::Entry> continuing;
    for (const auto& [token, id] : vocabulary.entries()) {
      if (token.starts_with(prefix)) continuing.push_back({token.substr(prefix.size()), id});
    }
    continuations_ = Trie(std::move(continuing));
  }

  void operator()(std::string_view word, Ids& ids) const {
    const size_t before = ids.size();
    if (std::ranges::count_if(word, [](char c) { return !U8_IS_TRAIL(c); }) <= max_chars_) {
      for (const Trie* trie = &starts_;; trie = &continuations_) {
        const Trie::Match match = trie->longest_prefix(word);
        if (match.size == 0) break;
        ids.push_back(match.value);
        word.remove_prefix(match.size);
      }
    }
    if (word.empty()) return;
    ids.resize(before);
    ids.push_back(unknown_);
  }

 private:
  Trie starts_;
  Trie continuations_;
  TokenId unknown_;
  int32_t max_chars_ = 100;
};

}  // namespace

WordModel read_wordpiece(const Json& spec, const Vocabulary& vocabulary) {
  return WordPiece(spec, vocabulary);
}

}  // namespace troupe::text
