// A pipeline after each step has been lowered by itself, and before they are joined into one graph.
#pragma once

#include <compare>
#include <deque>
#include <map>

#include "graph/graph.hpp"
#include "models/pipeline/item.hpp"

namespace troupe::pipeline {

/// One output of one step.
struct Source {
  size_t step;
  size_t output;

  friend auto operator<=>(const Source&, const Source&) = default;
};

/// A graph, and where each of its inputs comes from.
struct Fragment {
  Graph graph;
  std::vector<Source> sources;
};

/// A step's `when` and `else`.
struct Guard {
  /// Gives the condition, and then those of the compared values that may be NaN.
  Fragment test;
  /// Gives the outputs where the step is skipped.
  Fragment otherwise;
  /// The number of rows, if there is a condition for each.
  std::optional<Dim> rows;
};

/// A step, or an input of the pipeline, which has one output and no body.
struct Step {
  struct Output {
    std::string name;
    Type type;
    /// It has to be asked for by name: it plays no part when the step as a whole is named.
    bool extra = false;
  };

  std::string name;
  /// Its kind and subject, as in "model: encoder.onnx". Empty for an input.
  std::string summary;
  Origin origin;
  Fragment body;
  std::optional<Guard> guard;
  /// Empty if the step has a problem.
  std::vector<Output> outputs;
  /// Outputs that it might be expected to have, each with the reason why it does not.
  std::map<std::string, std::string> withheld;

  [[nodiscard]] bool is_input() const { return summary.empty(); }
  /// Its fragments, the body first.
  [[nodiscard]] std::vector<const Fragment*> fragments() const;
};

/// Thrown where a step reads one whose problem has been noted already.
struct FailedUpstream {};

/// The inputs of a pipeline and then its steps, each after those that it reads.
class Steps {
 public:
  size_t add(Step step);

  [[nodiscard]] size_t size() const { return steps_.size(); }
  const Step& operator[](size_t index) const { return steps_[index]; }
  const Step::Output& operator[](Source source) const {
    return steps_[source.step].outputs[source.output];
  }
  /// "tokens.input_ids", or the name of an input.
  [[nodiscard]] std::string name_of(Source source) const;

  /// What `reference` names: one value, or each output of a step.
  [[nodiscard]] std::vector<Source> find(const Item& reference) const;
  /// The one value that `reference` names. Of a step's several outputs, that is the one `named`.
  [[nodiscard]] Source find_one(const Item& reference, std::string_view named = {}) const;

  /// The steps that `source` is computed from, nearest first, starting with its own.
  [[nodiscard]] std::vector<const Step*> ancestors(Source source) const;
  /// Whether a value of this type is one for each of `rows` rows, and not one for them all.
  [[nodiscard]] bool follows_rows(const Type& type, const Dim& rows) const;

 private:
  std::deque<Step> steps_;
  std::map<std::string, size_t, std::less<>> index_;
  /// The sizes that the inputs name.
  Dims declared_;
};

/// A copy of `graph`, normalized. Throws if a node is certain to fail.
Graph normalized(Graph graph);

}  // namespace troupe::pipeline
