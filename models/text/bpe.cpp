// Byte-pair encoding: starts from characters, and merges neighbours in order of rank.
#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <queue>
#include <span>

#include "models/text/components.hpp"
#include "models/text/unicode.hpp"
#include "models/text/vocabulary.hpp"

namespace troupe::text {
namespace {

/// A merge is written as "a b" or as ["a", "b"].
std::pair<std::string_view, std::string_view> merge_parts(const Json& merge) {
  if (!merge.is_string()) return {merge.pair().first.string(), merge.pair().second.string()};
  const std::string_view line = merge.string();
  if (std::ranges::count(line, ' ') != 1) merge.reject("expected two tokens and one space");
  const size_t space = line.find(' ');
  return {line.substr(0, space), line.substr(space + 1)};
}

class Bpe {
 public:
  Bpe(const Json& spec, const Vocabulary& vocabulary)
      : tokens_(vocabulary.entries()),
        bytes_(spec, vocabulary),
        prefix_(spec["continuing_subword_prefix"].string_or("")),
        suffix_(spec["end_of_word_suffix"].string_or("")),
        fuse_unknown_(spec["fuse_unk"].flag_or(false)),
        whole_words_first_(spec["ignore_merges"].flag_or(false)) {
    if (spec["dropout"] && spec["dropout"].number() != 0) spec.refuse("BPE option", "dropout");
    if (const Json unknown = spec["unk_token"]) unknown_ = vocabulary.find(unknown.string());
    uint32_t rank = 0;
    for (const Json& merge : spec.at("merges").items()) {
      const auto [left, right] = merge_parts(merge);
      const uint64_t pair = key(vocabulary.at(left, merge), vocabulary.at(right, merge));
      std::string merged(left);
      merged += right.substr(std::min(prefix_.size(), right.size()));
      merges_[pair] = {rank++, vocabulary.at(merged, merge)};
    }
  }

  void operator()(std::string_view word, Ids& ids) const {
    if (whole_words_first_) {
      if (const TokenId id = tokens_.find(word); id >= 0) return ids.push_back(id);
    }
    const size_t before = ids.size();
    append_characters(word, ids);
    merge(std::span(ids).subspan(before));
    ids.erase(std::remove(ids.begin() + static_cast<ptrdiff_t>(before), ids.end(), absorbed),
              ids.end());
  }

 private:
  /// Marks a symbol that has been merged into the one on its left.
  static constexpr TokenId absorbed = -1;

  struct Merge {
    uint32_t rank;
    TokenId result;
  };

  static uint64_t key(TokenId left, TokenId right) {
    return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
  }

  /// With no token for the unknown, a character that the vocabulary lacks is dropped.
  void append_characters(std::string_view word, Ids& ids) const {
    std::string affixed;
    bool after_unknown = false;
    for (size_t at = 0, end = 0; at < word.size(); at = end) {
      end = char_end(word, at);
      std::string_view symbol = word.substr(at, end - at);
      if (!prefix_.empty() || !suffix_.empty()) {
        affixed.assign(at > 0 ? prefix_ : "").append(symbol);
        if (end == word.size()) affixed += suffix_;
        symbol = affixed;
      }
      const TokenId id = tokens_.find(symbol);
      if (id >= 0) ids.push_back(id);
      const bool unknown = id < 0 && !bytes_.append(symbol, ids);
      if (unknown && unknown_ && !(fuse_unknown_ && after_unknown)) ids.push_back(*unknown_);
      after_unknown = unknown;
    }
  }

  /// A heap of candidates over a linked list of symbols keeps a huge word at n log n.
  void merge(std::span<TokenId> symbols) const {
    struct Link {
      uint32_t previous;
      uint32_t next;
    };
    const auto count = static_cast<uint32_t>(symbols.size());
    boost::container::small_vector<Link, 32> links;
    // The first symbol's `previous` wraps around, so that both ends link past `count`.
    for (uint32_t at = 0; at < count; ++at) links.push_back({at - 1, at + 1});
    const auto merge_at = [&](uint32_t at) -> const Merge* {
      if (at >= count || symbols[at] == absorbed || links[at].next >= count) return nullptr;
      const auto found = merges_.find(key(symbols[at], symbols[links[at].next]));
      return found == merges_.end() ? nullptr : &found->second;
    };

    // Each is a rank in the high half and a position in the low half.
    std::priority_queue<uint64_t, boost::container::small_vector<uint64_t, 64>, std::greater<>>
        candidates;
    const auto consider = [&](uint32_t at) {
      if (const Merge* found = merge_at(at)) candidates.push(uint64_t{found->rank} << 32 | at);
    };
    for (uint32_t at = 0; at < count; ++at) consider(at);

    while (!candidates.empty()) {
      const uint64_t best = candidates.top();
      candidates.pop();
      const auto at = static_cast<uint32_t>(best);
      const Merge* current = merge_at(at);
      if (current == nullptr || current->rank != best >> 32) continue;
      Link& link = links[at];
      symbols[at] = current->result;
      symbols[link.next] = absorbed;
      link.next = links[link.next].next;
      if (link.next < count) links[link.next].previous = at;
      consider(link.previous);
      consider(at);
    }
  }

  Trie tokens_;
  ByteFallback bytes_;
  boost::unordered_flat_map<uint64_t, Merge> merges_;
  std::string prefix_;
  std::string suffix_;
  std::optional<TokenId> unknown_;
  bool fuse_unknown_;
  bool whole_words_first_;
};

}  // namespace

WordModel read_bpe(const Json& spec, const Vocabulary& vocabulary) { return Bpe(spec, vocabulary); }

}  // namespace troupe::text
