// What the passes know about the controls and operators that pipelines are made of.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.hpp"

namespace troupe {

/// A control that hands its own inputs to its subgraphs, each whole or as some of its rows.
class Dispatch : public Control {
 public:
  /// For each subgraph, the positions of the node's inputs that it takes.
  using Wiring = std::vector<std::vector<size_t>>;

  explicit Dispatch(Wiring wiring) : wiring_(std::move(wiring)) {}

  [[nodiscard]] const Wiring& wiring() const { return wiring_; }
  /// Whether a subgraph sees one row at a time, and so cannot mix rows.
  [[nodiscard]] virtual bool isolates_rows() const { return false; }
  /// Unless a fork is named, messages leave it out.
  [[nodiscard]] std::vector<std::string> subgraph_names() const override {
    return std::vector<std::string>(wiring_.size());
  }

 protected:
  /// Infers a subgraph, in which the inputs that are `split` have `rows` rows.
  [[nodiscard]] std::vector<Type> infer_subgraph(const Inference& in, size_t subgraph,
                                                 const std::vector<bool>& split = {},
                                                 const Dim& rows = {}) const;
  /// A fork that gets its inputs whole.
  [[nodiscard]] Fork fork(const Invocation& call, size_t subgraph) const;
  /// A fork that gets only `rows` of the inputs that are `split`.
  [[nodiscard]] Fork fork(const Invocation& call, size_t subgraph, const std::vector<bool>& split,
                          Ints rows) const;
  /// Puts the `output`th results of forks back in order. Fork `i` was given `rows[i]`.
  static Tensor interleave(const Results& results, size_t output, std::span<const Ints> rows,
                           Allocator& memory);

 private:
  Wiring wiring_;
};

/// Copies a subgraph of `node`, which is a `Dispatch`, into `graph`, reading the node's inputs
/// whole. Returns the values that stand for the subgraph's outputs.
std::vector<ValueId> append_subgraph(Graph& graph, const Node& node, size_t subgraph);

/// An operator that pads its rows to the longest, such as a tokenizer. A batch is run in parts of
/// equal length, so that padding is neither computed nor seen.
class PadsRows {
 public:
  virtual ~PadsRows() = default;
  /// Thread-safe. It may throw where running the row would.
  [[nodiscard]] virtual int64_t length(std::span<const Value* const> inputs, int64_t row) const = 0;
};

/// A control that ignores padding and bounds its own memory, and so is given a batch whole.
class BatchesItself {
 public:
  virtual ~BatchesItself() = default;
};

}  // namespace troupe
