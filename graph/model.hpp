#pragma once

#include <memory>
#include <utility>

namespace troupe {

struct Graph;

/// A loaded model. Its large weights stay in their files until it is compiled. Cheap to copy.
class Model {
 public:
  explicit Model(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}
  [[nodiscard]] const Graph& graph() const { return *graph_; }

 private:
  std::shared_ptr<const Graph> graph_;
};

}  // namespace troupe
