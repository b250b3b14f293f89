#pragma once

#include <functional>
#include <map>

#include "graph/graph.hpp"

namespace troupe::generate {

using Named = std::map<std::string, ValueId, std::less<>>;

/// Adds nodes of one output each to a graph.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  /// The input of this name, which is added if there is none.
  ValueId input(const std::string& name, const Type& type);
  void output(std::string name, ValueId value) {
    graph_.outputs.push_back({std::move(name), value});
  }

  ValueId constant(const Tensor& tensor) { return graph_.add_constant("", Constant(tensor)); }
  ValueId integers(const Ints& numbers) { return constant(to_tensor(numbers)); }
  /// A standard operator.
  ValueId add(std::string type, std::vector<ValueId> inputs, Attributes attributes = {});
  /// Any other. Nodes of one type and the same inputs must give the same result.
  ValueId add(std::string type, std::vector<ValueId> inputs, std::shared_ptr<const Op> op);
  /// A tensor of `element`, with as many rows as `like` and then the sizes in `rest`.
  ValueId filled(const Tensor& element, ValueId like, const Ints& rest);

  /// Copies in `part`, asking `supply` for each input that it reads. Returns its outputs.
  Named call(const Graph& part, const std::function<ValueId(const ValueInfo&)>& supply,
             const std::string& prefix = {});

 private:
  ValueId finish(Node node);

  Graph& graph_;
};

}  // namespace troupe::generate
