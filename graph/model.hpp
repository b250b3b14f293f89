#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace troupe {

struct Graph;

/// A loaded model or pipeline. Its large weights stay in their files until it is compiled. Cheap to
/// copy.
class Model {
 public:
  /// By the name of an input, the columns of a table that a pipeline says it is made of.
  using Columns = std::map<std::string, std::vector<std::string>>;

  explicit Model(std::shared_ptr<const Graph> graph, Columns columns = {})
      : graph_(std::move(graph)), columns_(std::make_shared<const Columns>(std::move(columns))) {}

  [[nodiscard]] const Graph& graph() const { return *graph_; }
  [[nodiscard]] const Columns& columns() const { return *columns_; }

  /// A model with these as its outputs, which computes only what they need. Each is an output, a
  /// tensor of an ONNX file, a pipeline's `step.output`, or `step/tensor` within a step's model.
  [[nodiscard]] Model select(const std::vector<std::string>& names) const;
  /// A model that runs a large batch of independent rows in parts, as a pipeline always does, so
  /// that its activations stay bounded.
  [[nodiscard]] Model in_parts() const;

 private:
  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<const Columns> columns_;
};

}  // namespace troupe
