#include "models/generate/beam.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe::generate {

Beam::Beam(const Rules& rules, std::vector<Token> prefix, std::vector<int32_t> places)
    : rules_(rules), prefix_(std::ssize(prefix)), limit_(rules.limit(prefix_)) {
  live_.push_back({.tokens = std::move(prefix), .places = std::move(places)});
}

size_t Beam::candidates_wanted() const {
  const auto beam = static_cast<size_t>(rules_.beam);
  return beam == 1 ? 1 : beam + rules_.ends.size();
}

std::optional<Token> Beam::forced() const {
  const auto length = std::ssize(live_[0].tokens);
  if (length + 1 == limit_ && rules_.forced_last) return rules_.forced_last;
  const auto found = rules_.forced.find(length);
  if (found == rules_.forced.end()) return std::nullopt;
  return found->second;
}

void Beam::for_banned(const Hypothesis& hypothesis, const std::function<void(Token)>& ban) const {
  const std::span<const Token> tokens = hypothesis.tokens;
  const auto length = std::ssize(tokens);
  const auto ban_completion = [&](std::span<const Token> word) {
    const size_t lead = word.size() - 1;
    if (lead <= tokens.size() && std::ranges::equal(word.first(lead), tokens.last(lead))) {
      ban(word.back());
    }
  };
  for (const auto& word : rules_.banned) ban_completion(word);
  const auto n = static_cast<size_t>(rules_.no_repeat_ngram);
  for (size_t at = 0; n != 0 && at + n <= tokens.size(); ++at)
    ban_completion(tokens.subspan(at, n));

  if (length < rules_.min_length || length - prefix_ < rules_.min_new_tokens) {
    std::ranges::for_each(rules_.ends, ban);
  }
  const int64_t after_forced = rules_.forced.empty() ? 0 : rules_.forced.rbegin()->first + 1;
  if (length == std::max(prefix_, after_forced)) std::ranges::for_each(rules_.banned_first, ban);
}

void Beam::advance(std::span<const std::vector<Candidate>> candidates, int32_t first_entry) {
  struct Move {
    size_t parent;
    Candidate candidate;
    float sum;
  };
  std::vector<Move> moves;
  for (size_t parent = 0; parent < live_.size(); ++parent) {
    for (const Candidate& candidate : candidates[parent]) {
      moves.push_back({parent, candidate, live_[parent].sum + candidate.score});
    }
  }
  std::ranges::stable_sort(moves, std::greater{}, &Move::sum);

  const auto length = std::ssize(live_[0].tokens);
  const bool at_limit = length + 1 == limit_;
  const auto beam = static_cast<size_t>(rules_.beam);
  std::vector<Hypothesis> next;
  for (size_t rank = 0; rank < moves.size() && next.size() < beam; ++rank) {
    const auto& [parent, candidate, sum] = moves[rank];
    const bool ends = rules_.is_end(candidate.token);
    if (ends && rank >= beam) continue;
    Hypothesis child = live_[parent];
    child.tokens.push_back(candidate.token);
    child.token_scores.push_back(candidate.score);
    child.places.push_back(first_entry + static_cast<int32_t>(parent));
    child.sum = sum;
    if (ends) {
      retire(std::move(child), length, !(at_limit && rules_.forced_last));
    } else {
      next.push_back(std::move(child));
    }
  }

  // Bans can leave no way forward, and then what there is stands.
  if (moves.empty()) {
    for (Hypothesis& stuck : live_) retire(std::move(stuck), length, false);
  }
  live_ = std::move(next);
  if (!live_.empty() && cannot_improve(moves[0].sum, length + 1)) live_.clear();
  if (!at_limit) return;
  for (Hypothesis& cut : std::exchange(live_, {})) retire(std::move(cut), limit_, false);
}

double Beam::normalized(float sum, int64_t length) const {
  return sum / std::pow(static_cast<double>(length), rules_.length_penalty);
}

bool Beam::cannot_improve(float best_sum, int64_t length) const {
  using enum GenerateOptions::EarlyStopping;
  if (std::ssize(results_) < rules_.beam) return false;
  if (rules_.early_stopping == yes) return true;
  const bool longest = rules_.early_stopping == never && rules_.length_penalty > 0;
  return results_.back().score >= normalized(best_sum, longest ? limit_ : length);
}

void Beam::retire(Hypothesis hypothesis, int64_t length, bool finished) {
  hypothesis.score = normalized(hypothesis.sum, length);
  hypothesis.finished = finished;
  const auto place =
      std::ranges::upper_bound(results_, hypothesis.score, std::greater{}, &Hypothesis::score);
  results_.insert(place, std::move(hypothesis));
  if (std::ssize(results_) > rules_.beam) results_.pop_back();
}

}  // namespace troupe::generate
