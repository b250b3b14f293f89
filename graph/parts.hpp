// Running a batch a part at a time.
#pragma once

#include "graph/dispatch.hpp"

namespace troupe {

/// Runs its one subgraph on parts of a batch, a few at once, and puts the results end to end.
class InParts final : public Dispatch {
 public:
  /// `body` is a normalized copy of the subgraph, and `split` says which of its inputs hold rows.
  /// If its rows are independent, a part has as many as fit `limits::part_bytes`, and otherwise
  /// one. If it is `lenient`, inputs with unequal numbers of rows are run whole instead of refused.
  InParts(const Graph& body, std::vector<bool> split, bool lenient);

  [[nodiscard]] bool isolates_rows() const override { return !independent_; }
  /// Whether several rows can share a part, and a batch can have several parts.
  [[nodiscard]] bool divides() const { return independent_ && !row_bytes_.empty(); }
  [[nodiscard]] bool groups_by_length() const { return !measures_.empty(); }

  void infer(Inference& in) const override;
  [[nodiscard]] std::unique_ptr<Activation> activate(std::span<const Type> outputs) const override;

 private:
  class Progress;
  struct Measure {
    std::shared_ptr<const PadsRows> op;
    std::vector<size_t> inputs;
  };

  [[nodiscard]] std::optional<int64_t> count_rows(const Invocation& call) const;
  [[nodiscard]] std::vector<Ints> divide(const Invocation& call, int64_t rows) const;
  [[nodiscard]] std::vector<Ints> measure(const Invocation& call, int64_t rows) const;
  /// The value of `dim` for one row of the batch. A size that no input gives is `otherwise`.
  [[nodiscard]] int64_t evaluate(const Dim& dim, const Invocation& call, int64_t otherwise) const;

  std::vector<bool> split_;
  bool lenient_;
  bool independent_;
  // These three share the symbols of `body`.
  std::vector<Type> inputs_;
  std::vector<Type> outputs_;
  Dims row_bytes_;
  std::vector<Measure> measures_;
};

/// Wraps a normalized graph in `InParts` if that is safe, and does the same for each subgraph of a
/// `Dispatch` that pads its rows.
void split_batches(Graph& graph);

}  // namespace troupe
