#include <mutex>
#include <set>

#include "tests/support.hpp"

namespace troupe::test {

std::string nodes_run(const Predictor& predictor, const std::vector<Input>& inputs) {
  struct Kernels final : Observer {
    Interest interest(const RunInfo& /*run*/) override { return {.nodes = true}; }
    void end(const Scope& scope, Context /*context*/) override {
      const std::scoped_lock lock(mutex);
      if (!scope.node->controls) types.emplace(scope.node->type);
    }
    std::mutex mutex;
    std::multiset<std::string> types;
  } kernels;
  predictor.run(inputs, {.observer = &kernels});
  std::string text;
  for (const std::string& type : kernels.types) text += (text.empty() ? "" : " ") + type;
  return text;
}

}  // namespace troupe::test
