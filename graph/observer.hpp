#pragma once

#include <chrono>
#include <span>
#include <string>
#include <string_view>

namespace troupe {

/// A node of a compiled model. The text lives as long as its predictor.
struct NodeInfo {
  std::string_view type;
  /// The source node that it is named after, such as `MatMul "fc1"`.
  std::string_view label;
  /// The other source nodes that were fused into it.
  std::span<const std::string> absorbed;
  /// The step of a pipeline that it belongs to, if any.
  std::string_view step;
};

/// Watches one run. Workers call it, several at once when branches run in parallel.
class Observer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  /// Called after each kernel. `node` has the same address each time that the node runs.
  virtual void node_finished(const NodeInfo& node, Time start, Time end) noexcept = 0;
};

}  // namespace troupe
