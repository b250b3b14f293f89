#pragma once

#include <functional>
#include <span>

#include "models/generate/rules.hpp"

namespace troupe::generate {

struct Hypothesis {
  /// The prefix, and then what has been generated.
  std::vector<Token> tokens;
  /// One for each generated token.
  std::vector<float> token_scores;
  /// The cache entry of each token but the last, which no decoder has seen yet.
  std::vector<int32_t> places;
  float sum = 0;
  /// These two are set when it leaves the beam.
  double score = 0;
  bool finished = false;
};

/// A way to continue a hypothesis.
struct Candidate {
  Token token;
  float score;
};

/// The search for one sentence, step for step that of `transformers` 4.30. It knows no model.
class Beam {
 public:
  /// `rules` must outlive it. Throws if the prefix is too long.
  Beam(const Rules& rules, std::vector<Token> prefix, std::vector<int32_t> places);

  /// The hypotheses to continue, which are all of one length. There are none once it has ended.
  [[nodiscard]] std::span<const Hypothesis> live() const { return live_; }
  /// The best that have left the beam, best first.
  [[nodiscard]] std::span<const Hypothesis> results() const { return results_; }

  /// How many of each hypothesis's best candidates the next step can use.
  [[nodiscard]] size_t candidates_wanted() const;
  /// The only token that may come next, if there is one.
  [[nodiscard]] std::optional<Token> forced() const;
  /// Calls `ban` for each token that may not follow `hypothesis`.
  void for_banned(const Hypothesis& hypothesis, const std::function<void(Token)>& ban) const;

  /// Takes the candidates of each live hypothesis, whose last tokens now have cache entries that
  /// are numbered from `first_entry`.
  void advance(std::span<const std::vector<Candidate>> candidates, int32_t first_entry);

 private:
  [[nodiscard]] double normalized(float sum, int64_t length) const;
  [[nodiscard]] bool cannot_improve(float best_sum, int64_t length) const;
  void retire(Hypothesis hypothesis, int64_t length, bool finished);

  const Rules& rules_;
  int64_t prefix_;
  int64_t limit_;
  std::vector<Hypothesis> live_;
  std::vector<Hypothesis> results_;
};

}  // namespace troupe::generate
