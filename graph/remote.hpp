// Nodes that another process runs.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph.hpp"

namespace troupe {

struct Address {
  /// From "HOST:PORT", or "[::1]:PORT".
  static Address parse(std::string_view text);

  std::string host;
  uint16_t port = 0;

  [[nodiscard]] std::string text() const;
};

/// What two processes compare to be sure that they hold the same model. It covers the nodes and the
/// constants, of a large one only samples, and no name or path.
uint64_t fingerprint(const Graph& graph);
uint64_t fingerprint(const Ints& numbers);

/// Stands for a graph that another process holds. Compiling connects it to the network.
class RemoteCall : public Control {
 public:
  /// The types share their symbols. `identity` is what the other side must have.
  RemoteCall(Address at, uint64_t model, std::vector<Type> inputs, std::vector<Type> outputs,
             bool keeps_rows)
      : address(std::move(at)),
        identity(model),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        keeps_rows_(keeps_rows) {}

  /// A node of this operator, with no inputs or outputs yet.
  [[nodiscard]] Node node() const;

  void infer(Inference& in) const override;
  [[nodiscard]] std::unique_ptr<Activation> activate(std::span<const Type> outputs) const override;
  [[nodiscard]] std::vector<std::string> subgraph_names() const override { return {}; }

  const Address address;
  const uint64_t identity;

 private:
  std::vector<Type> inputs_;
  std::vector<Type> outputs_;
  bool keeps_rows_;
};

}  // namespace troupe
