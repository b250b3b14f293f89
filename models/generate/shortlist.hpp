#pragma once

#include <span>

#include "models/generate/rules.hpp"

namespace troupe::generate {

/// Chooses the few tokens that a sentence's translation is likely to need.
class Shortlist {
 public:
  /// Reads the lexicon. Only tokens below `vocabulary` are ever listed.
  Shortlist(const GenerateOptions::Shortlist& options, const TokenNames& names, const Rules& rules,
            int64_t vocabulary);

  /// In increasing order.
  [[nodiscard]] std::vector<Token> tokens_for(std::span<const Token> source) const;

 private:
  std::vector<Token> always_;
  std::unordered_map<Token, std::vector<Token>> translations_;
};

/// Sorts `tokens`, and drops repeats.
void make_set(std::vector<Token>& tokens);

}  // namespace troupe::generate
