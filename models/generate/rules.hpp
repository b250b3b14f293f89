#pragma once

#include <map>

#include "models/generate/options.hpp"
#include "models/generate/tokens.hpp"

namespace troupe::generate {

/// How to search: a step's options, laid over a model's config files as `transformers` reads them.
/// A sequence starts with a prefix, which is the start token or a prompt, and lengths count it.
struct Rules {
  /// Throws if an option is out of range.
  Rules(const GenerateOptions& options, const std::filesystem::path& folder, bool decoder_only);

  /// The length at which a sequence with this long a prefix is cut.
  [[nodiscard]] int64_t limit(int64_t prefix) const;
  [[nodiscard]] bool is_end(Token token) const;
  /// Every token that the search gives or may force.
  [[nodiscard]] std::vector<Token> named_tokens() const;

  int64_t beam = 1;
  double length_penalty = 1;
  GenerateOptions::EarlyStopping early_stopping = GenerateOptions::EarlyStopping::no;
  float word_reward = 0;
  float unk_reward = 0;

  std::optional<Token> start;
  std::vector<Token> ends;
  Token pad = 0;
  std::optional<Token> unknown;
  /// By position in the sequence.
  std::map<int64_t, Token> forced;
  /// What a sequence that reaches its limit ends with.
  std::optional<Token> forced_last;

  /// Sequences of tokens that may not appear.
  std::vector<std::vector<Token>> banned;
  /// Tokens that may not be the first that is chosen freely.
  std::vector<Token> banned_first;
  /// Whether `pad` is removed before the softmax, as it is for Marian.
  bool drops_pad = false;
  int64_t no_repeat_ngram = 0;

  int64_t min_length = 0;
  int64_t min_new_tokens = 0;
  std::optional<int64_t> max_length;
  std::optional<int64_t> max_new_tokens;
  /// How many tokens the decoder takes, and whether it fails on more.
  int64_t positions = 0;
  bool positions_are_fixed = false;
};

}  // namespace troupe::generate
