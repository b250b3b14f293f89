#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// The options of a `generate` step, which docs/generation.md describes. One that is not set comes
/// from the first member's config files.
struct GenerateOptions {
  enum class Combine : uint8_t { log_prob, prob };
  enum class EarlyStopping : uint8_t { no, yes, never };

  struct Shortlist {
    std::filesystem::path lexicon;
    int64_t common = 2000;
    int64_t per_token = 30;
  };

  /// Folders as Optimum exports them.
  std::vector<std::filesystem::path> members;
  /// One for each member, or none for equal weights. Only their ratios matter.
  std::vector<double> weights;
  Combine combine = Combine::log_prob;

  std::optional<int64_t> beam;
  std::optional<int64_t> nbest;
  std::optional<int64_t> max_new_tokens;
  std::optional<int64_t> min_new_tokens;
  std::optional<int64_t> no_repeat_ngram;
  std::optional<double> length_penalty;
  std::optional<EarlyStopping> early_stopping;
  double word_reward = 0;
  double unk_reward = 0;
  std::optional<Shortlist> shortlist;
  /// The name of a tensor in each member's decoder, or none.
  std::vector<std::string> attention;
};

}  // namespace troupe
