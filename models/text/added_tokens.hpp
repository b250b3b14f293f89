#pragma once

#include <vector>

#include "models/text/components.hpp"
#include "models/text/trie.hpp"

namespace troupe::text {

/// Tokens such as "[MASK]", which are cut out of the text before it is split into words.
class AddedTokens {
 public:
  /// Takes those of "added_tokens" that are sought in normalized text if there is a `normalizer`,
  /// and otherwise those that are sought in the text as given.
  explicit AddedTokens(const Json& list, const Normalizer& normalizer = nullptr);

  /// Goes through a piece in order, appending each token's id and calling `between` on the rest.
  void split(Piece piece, Ids& ids, const OnPiece& between) const;

 private:
  struct Token {
    TokenId id;
    bool single_word;
    bool strips_left;
    bool strips_right;
  };

  std::vector<Token> tokens_;
  /// Gives positions in `tokens_`.
  Trie contents_;
};

}  // namespace troupe::text
