// The stages that a tokenizer.json describes. Each reader takes the member of that name, and
// returns a thread-safe function that no longer needs the document.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "models/text/json.hpp"

namespace troupe::text {

class Vocabulary;

using Ids = std::vector<TokenId>;

using Normalizer = std::function<std::string(std::string_view text)>;
Normalizer read_normalizer(const Json& spec);
/// The "Precompiled" normalizer.
Normalizer read_character_map(const Json& spec);

/// A stretch of text that is not empty.
struct Piece {
  std::string_view text;
  /// Whether it starts the input.
  bool first = false;

  [[nodiscard]] Piece part(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), first && begin == 0};
  }
};
/// The piece lasts only for the call.
using OnPiece = std::function<void(Piece piece)>;
using PreTokenizer = std::function<void(Piece piece, const OnPiece& emit)>;
PreTokenizer read_pre_tokenizer(const Json& spec);

/// The settings that the Metaspace pre-tokenizer and decoder share.
struct Metaspace {
  explicit Metaspace(const Json& spec);

  /// What stands for a space.
  std::string mark;
  bool marks_first_piece;
  bool marks_later_pieces;
};

/// Appends the ids of one word.
using WordModel = std::function<void(std::string_view word, Ids& ids)>;
WordModel read_wordpiece(const Json& spec, const Vocabulary& vocabulary);
WordModel read_bpe(const Json& spec, const Vocabulary& vocabulary);
WordModel read_unigram(const Json& spec, const Vocabulary& vocabulary);

/// Rewrites tokens, so that joining them gives text.
using Decoder = std::function<void(std::vector<std::string>& tokens)>;
Decoder read_decoder(const Json& spec);
/// Removes the spaces before English punctuation and contractions.
std::string clean_up_spaces(std::string text);

}  // namespace troupe::text
