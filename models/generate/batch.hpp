#pragma once

#include "models/generate/beam.hpp"
#include "models/generate/ensemble.hpp"

namespace troupe::generate {

struct Result {
  /// Without the prefix.
  std::vector<Token> tokens;
  std::vector<float> token_scores;
  float score;
  bool finished;
  /// A row for each token, with a column for each source position.
  std::vector<float> attention;
};

/// One row of the step's input, and what became of it.
struct Sentence {
  int64_t row;
  /// Without padding, and empty for features.
  std::vector<Token> tokens;
  /// Where in the row each source position is.
  std::vector<int64_t> columns;
  /// Best first.
  std::vector<Result> results;
};

/// Entries of one size that are only ever added to.
class Pile {
 public:
  explicit Pile(int64_t entry_size) : entry_size_(entry_size) {}

  /// Returns room for more entries. When it has to move, it makes room for `spare` beyond those.
  float* extend(int64_t entries, int64_t spare, Allocator& memory);
  [[nodiscard]] int64_t entry_size() const { return entry_size_; }
  [[nodiscard]] Tensor entries() const { return block_.reshaped({count_, entry_size_}); }

 private:
  int64_t entry_size_;
  int64_t count_ = 0;
  Tensor block_{DType::float32, {0}};
};

/// Sentences that are decoded together. Each leaves when its search ends.
class Batch {
 public:
  using Forks = std::vector<Control::Fork>;

  /// `sentences` are in order of length. Both arguments must outlive it.
  Batch(const Ensemble& ensemble, std::span<Sentence> sentences);

  /// As `Activation::advance`. Once it returns no forks, the sentences have their results.
  Forks advance(const Invocation& call, Control::Results results);

 private:
  struct Search {
    Sentence* sentence;
    std::optional<Beam> beam;
    /// Its entries in the piles that do not grow are consecutive from this one.
    int32_t first_source_entry = 0;
    /// Its shortlist, and where each of those tokens is in the batch's.
    std::vector<Token> listed;
    std::vector<int32_t> listed_columns;
  };
  struct MemberState {
    std::vector<Pile> piles;
    std::vector<Value> listing;
  };
  struct Row {
    const Search* search;
    const Hypothesis* hypothesis;
  };

  Forks fork_starts(const Invocation& call);
  [[nodiscard]] std::vector<Value> start_inputs(std::span<const Search> group,
                                                const Invocation& call) const;
  Tensor list_tokens(Allocator& memory);
  void join_starts(const Invocation& call, Control::Results results);
  void open(Search& search, int32_t first_entry, int64_t length) const;

  Forks fork_steps(Allocator& memory);
  [[nodiscard]] std::vector<Value> step_tables(Allocator& memory) const;
  void join_steps(const Invocation& call, const Control::Results& results);
  void store_entries(const Invocation& call, const Control::Results& results);
  [[nodiscard]] std::vector<Candidate> candidates_of(int64_t row, const Control::Results& results,
                                                     Scratch& scratch) const;
  void deliver(const Search& search) const;

  const Ensemble& ensemble_;
  std::vector<Search> searches_;
  /// Runs of searches of one length, which start together.
  std::vector<std::span<Search>> groups_;
  std::vector<MemberState> members_;
  /// The hypotheses of the step that is running.
  std::vector<Row> rows_;
  /// How many entries the piles that grow have.
  int32_t entries_ = 0;
  /// The ensemble's attention for each of those.
  std::optional<Pile> attention_;
  int64_t longest_source_ = 0;
  int64_t steps_ = -1;
};

}  // namespace troupe::generate
