#include "graph/dispatch.hpp"

#include "memory/rows.hpp"

namespace troupe {

std::vector<Type> Dispatch::infer_subgraph(const Inference& in, size_t subgraph,
                                           const std::vector<bool>& split, const Dim& rows) const {
  std::vector<Type> types;
  for (const size_t input : wiring_[subgraph]) {
    auto& dims = types.emplace_back(in.input(input).outline()).dims;
    if (input < split.size() && split[input] && dims && !dims->empty()) dims->front() = rows;
  }
  types = in.subgraphs(subgraph, std::move(types));
  for (Type& type : types) type = type.outline();
  return types;
}

Control::Fork Dispatch::fork(const Invocation& call, size_t subgraph) const {
  Fork whole{subgraph};
  for (const size_t input : wiring_[subgraph]) whole.inputs.push_back(call.value(input));
  return whole;
}

Control::Fork Dispatch::fork(const Invocation& call, size_t subgraph,
                             const std::vector<bool>& split, Ints rows) const {
  Fork part = fork(call, subgraph);
  const bool adjacent = !rows.empty() && rows.back() - rows.front() + 1 == std::ssize(rows);
  for (size_t i = 0; i < part.inputs.size(); ++i) {
    if (!split[wiring_[subgraph][i]]) continue;
    const Tensor& batch = part.inputs[i].tensor();
    part.inputs[i] = adjacent && batch.dtype() != DType::string
                         ? slice_rows(batch, rows.front(), std::ssize(rows))
                         : take_rows(batch, rows, call.memory);
  }
  part.rows = std::move(rows);
  return part;
}

Tensor Dispatch::interleave(const Results& results, size_t output, std::span<const Ints> rows,
                            Allocator& memory) {
  size_t count = 0;
  for (const Ints& part : rows) count += part.size();
  std::vector<Row> places(count);
  for (size_t part = 0; part < rows.size(); ++part) {
    const Tensor& result = results[part][output].tensor();
    if (result.rank() == 0 || result.shape()[0] != std::ssize(rows[part])) {
      fail("output {} is {}, but must have one row for each of the {} that went in", output + 1,
           describe(result), rows[part].size());
    }
    for (int64_t index = 0; const int64_t row : rows[part]) {
      places[static_cast<size_t>(row)] = {&result, index++};
    }
  }
  const Tensor& first = results[0][output].tensor();
  return results.size() == 1 ? first : gather_rows(first, places, memory);
}

std::vector<ValueId> append_subgraph(Graph& graph, const Node& node, size_t subgraph) {
  std::vector<ValueId> inputs;
  for (const size_t input : node.as<Dispatch>()->wiring()[subgraph]) {
    inputs.push_back(node.inputs[input]);
  }
  return append_graph(graph, node.subgraphs[subgraph], inputs);
}

}  // namespace troupe
