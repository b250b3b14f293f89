// Unigram: cuts a word into the tokens whose scores have the highest sum.
#include <algorithm>
#include <boost/container/small_vector.hpp>

#include "memory/check.hpp"
#include "models/text/components.hpp"
#include "models/text/unicode.hpp"
#include "models/text/vocabulary.hpp"

namespace troupe::text {
namespace {

class Unigram {
 public:
  Unigram(const Json& spec, const Vocabulary& vocabulary)
      : tokens_(vocabulary.entries()), bytes_(spec, vocabulary) {
    for (const Json& scored : spec.at("vocab").items()) {
      scores_.push_back(scored.pair().second.number());
    }
    if (scores_.empty()) spec.reject("the vocabulary is empty");
    unknown_score_ = std::ranges::min(scores_) - unknown_penalty;
    if (const Json id = spec["unk_id"]) {
      unknown_ = id.index();
      if (unknown_ >= std::ssize(scores_)) id.reject("it is not in the vocabulary");
    }
  }

  void operator()(std::string_view word, Ids& ids) const {
    const Paths best = best_paths(word);
    boost::container::small_vector<size_t, 16> ends;
    for (size_t end = word.size(); end > 0; end -= best[end].size) ends.push_back(end);

    size_t done = 0;
    for (auto end = ends.rbegin(); end != ends.rend(); ++end) {
      if (best[*end].id != unknown_) {
        ids.push_back(best[*end].id);
      } else {
        while (end + 1 != ends.rend() && best[end[1]].id == unknown_) ++end;
        append_unknown(word.substr(done, *end - done), ids);
      }
      done = *end;
    }
  }

 private:
  static constexpr double unknown_penalty = 10;

  /// The best way found to reach a byte of the word, and its last token.
  struct Path {
    double score = 0;
    uint32_t size = 0;
    TokenId id = -1;
  };
  using Paths = boost::container::small_vector<Path, 64>;

  [[nodiscard]] Paths best_paths(std::string_view word) const {
    Paths best(word.size() + 1);
    for (size_t at = 0; at < word.size();) {
      const auto offer = [&](size_t size, TokenId id, double score) {
        Path& path = best[at + size];
        score += best[at].score;
        if (path.size == 0 || score > path.score) path = {score, static_cast<uint32_t>(size), id};
      };
      const size_t char_size = char_end(word, at) - at;
      bool known = false;
      tokens_.for_prefixes(word.substr(at), [&](Trie::Match match) {
        offer(match.size, match.value, scores_[static_cast<size_t>(match.value)]);
        known = known || match.size == char_size;
      });
      if (!known) offer(char_size, unknown_, unknown_score_);
      at += char_size;
    }
    return best;
  }

  void append_unknown(std::string_view run, Ids& ids) const {
    if (const TokenId id = tokens_.find(run); id >= 0) return ids.push_back(id);
    if (bytes_.append(run, ids)) return;
    if (unknown_ < 0)
      fail("\"{}\" has no token, and the model has no unk_id", run.substr(0, char_end(run, 0)));
    ids.push_back(unknown_);
  }

  Trie tokens_;
  ByteFallback bytes_;
  std::vector<double> scores_;
  double unknown_score_;
  TokenId unknown_ = -1;
};

}  // namespace

WordModel read_unigram(const Json& spec, const Vocabulary& vocabulary) {
  return Unigram(spec, vocabulary);
}

}  // namespace troupe::text
