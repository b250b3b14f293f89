#include "models/text/tokenizer.hpp"

#include "models/text/vocabulary.hpp"

namespace troupe::text {
namespace {

/// Older files leave the type out.
std::string_view type_of_model(const Json& spec) {
  if (spec["type"]) return spec.type();
  if (spec["merges"]) return "BPE";
  if (spec["vocab"].is_array()) return "Unigram";
  return spec["max_input_chars_per_word"] ? "WordPiece" : "WordLevel";
}

WordModel read_model(const Json& spec, const Vocabulary& vocabulary) {
  const std::string_view type = type_of_model(spec);
  if (type == "WordPiece") return read_wordpiece(spec, vocabulary);
  if (type == "BPE") return read_bpe(spec, vocabulary);
  if (type == "Unigram") return read_unigram(spec, vocabulary);
  spec.refuse("model", type);
}

/// The pad token, or else the end token. Padding is masked, so 0 serves if there is neither.
TokenId find_padding(const Folder& folder, const Json& added, const Vocabulary& vocabulary) {
  const auto find = [&](std::string_view token) -> std::optional<TokenId> {
    if (token.empty()) return std::nullopt;
    for (const Json& entry : added.items()) {
      if (entry.at("content").string() == token) return entry.at("id").index();
    }
    return vocabulary.find(token);
  };
  for (const std::string_view token : std::initializer_list<std::string_view>{
           folder.special_token("pad_token"), "[PAD]", "<pad>", folder.special_token("eos_token"),
           "<|endoftext|>", "</s>"}) {
    if (const auto id = find(token)) return *id;
  }
  return 0;
}

}  // namespace

Tokenizer::Tokenizer(const Folder& folder, const Json& spec)
    : normalizer_(read_normalizer(spec["normalizer"])),
      raw_tokens_(spec["added_tokens"]),
      normalized_tokens_(spec["added_tokens"], normalizer_),
      pre_tokenizer_(read_pre_tokenizer(spec["pre_tokenizer"])),
      single_(spec["post_processor"], false),
      pair_(spec["post_processor"], true),
      truncation_{folder.max_length().value_or(SIZE_MAX),
                  folder.settings()["truncation_side"].string_or("right") == "left"} {
  const Vocabulary vocabulary(spec.at("model"));
  model_ = read_model(spec.at("model"), vocabulary);
  padding_ = find_padding(folder, spec["added_tokens"], vocabulary);
}

Row Tokenizer::encode(std::string_view text, std::optional<std::string_view> pair,
                      std::optional<size_t> max_length) const {
  return (pair ? pair_ : single_)
      .apply({ids_of(text), ids_of(pair.value_or(""))},
             {max_length.value_or(truncation_.max_length), truncation_.keeps_end});
}

Ids Tokenizer::ids_of(std::string_view text) const {
  Ids ids;
  const auto on_word = [&](Piece word) { model_(word.text, ids); };
  const auto on_normalized = [&](Piece piece) { pre_tokenizer_(piece, std::cref(on_word)); };
  const auto on_raw = [&](Piece piece) {
    normalized_tokens_.split({normalizer_(piece.text), piece.first}, ids, std::cref(on_normalized));
  };
  raw_tokens_.split({text, true}, ids, std::cref(on_raw));
  return ids;
}

}  // namespace troupe::text
