// Language models of one layer, in folders as Optimum would export them.
#pragma once

#include "models/generate/generate.hpp"
#include "tests/support.hpp"

namespace troupe::test {

using Tokens = std::vector<int64_t>;

class TinyModel {
 public:
  static constexpr int64_t end = 1;

  struct Design {
    bool encoder = true;
    unsigned seed = 1;
    int64_t vocabulary = 12;
    /// Whether it is one file with an `If`.
    bool merged = false;
    bool position_ids = false;
    /// More members of config.json, each followed by a comma.
    std::string config;
  };

  explicit TinyModel(Design design);

  [[nodiscard]] const Folder& folder() const { return folder_; }

  struct Next {
    std::vector<float> log_probs;
    /// Over the source, averaged over heads.
    std::vector<float> attention;
  };
  /// What follows `generated`, worked out from the whole sequence with no cache.
  [[nodiscard]] Next next(const Tokens& source, const Tokens& generated) const;

 private:
  Design design_;
  Folder folder_;
  std::optional<Predictor> uncached_;
};

/// Pads the sentences on the right, or on the left, and runs them as one batch.
Outputs search(const GenerateOptions& options, const std::vector<Tokens>& sentences,
               const EngineOptions& engine = {}, bool pad_left = false);

}  // namespace troupe::test
