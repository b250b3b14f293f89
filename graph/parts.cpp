#include "graph/parts.hpp"

#include <map>
#include <numeric>
#include <unordered_set>

#include "graph/rows.hpp"
#include "memory/rows.hpp"

namespace troupe {
namespace {

constexpr double measure_ns_per_row = 5000;

Dispatch::Wiring all_inputs(size_t count) {
  Dispatch::Wiring wiring{std::vector<size_t>(count)};
  std::iota(wiring[0].begin(), wiring[0].end(), 0);
  return wiring;
}

bool batches_itself(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.as<BatchesItself>() != nullptr ||
           std::ranges::any_of(node.subgraphs, batches_itself);
  });
}

void collect_sizes(const Graph& graph, std::unordered_set<uint64_t>& seen, Dims& sizes) {
  for (const Node& node : graph.nodes) {
    for (const Graph& subgraph : node.subgraphs) collect_sizes(subgraph, seen, sizes);
    for (const ValueId output : node.outputs) {
      const Type& type = graph.type(output);
      if (!type.dims || all_numbers(*type.dims)) continue;
      const Dim bytes = product(*type.dims) * static_cast<int64_t>(size_of(type.dtype));
      if (seen.insert(bytes.hash()).second) sizes.push_back(bytes);
    }
  }
}

/// Replaces `graph` with one node that runs it in parts.
void wrap(Graph& graph, bool only_if_padded) {
  const std::vector<bool> read = inputs_in_use(graph);
  Graph outer{.name = graph.name};
  Node node{.type = "Parts", .label = "parts of the batch"};
  std::vector<ValueId> inputs;
  std::vector<bool> split;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const ValueInfo& input = graph.values[graph.inputs[i]];
    outer.inputs.push_back(outer.add_value(input.name, input.type));
    if (!read[i]) continue;
    inputs.push_back(graph.inputs[i]);
    node.inputs.push_back(outer.inputs.back());
    split.push_back(!input.type.dims || !input.type.dims->empty());
  }
  Graph body = graph;
  body.inputs = std::move(inputs);
  const auto parts = std::make_shared<const InParts>(body, std::move(split), true);
  if (!parts->divides() || (only_if_padded && !parts->groups_by_length())) return;
  for (const auto& [name, value] : body.outputs) {
    node.outputs.push_back(outer.add_value(name, body.type(value).outline()));
    outer.outputs.push_back({name, node.outputs.back()});
  }
  node.op = parts;
  node.subgraphs.push_back(std::move(body));
  outer.nodes.push_back(std::move(node));
  graph = std::move(outer);
}

void split_members(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (node.as<Dispatch>() == nullptr) continue;
    for (Graph& subgraph : node.subgraphs) {
      split_members(subgraph);
      const auto pads = [](const Node& inner) { return inner.as<PadsRows>() != nullptr; };
      if (node.as<InParts>() == nullptr && std::ranges::any_of(subgraph.nodes, pads)) {
        wrap(subgraph, true);
      }
    }
  }
}

}  // namespace

void split_batches(Graph& graph) {
  split_members(graph);
  wrap(graph, false);
}

class InParts::Progress final : public Activation {
 public:
  explicit Progress(const InParts& parts) : parts_(parts) {}

  std::vector<Fork> advance(const Invocation& call, Results results) override {
    if (results.empty()) {
      const auto rows = parts_.count_rows(call);
      if (rows == 0) return finish_empty(call);
      if (rows > 1) rows_ = parts_.divide(call, *rows);
      if (rows_.size() <= 1) return {parts_.fork(call, 0)};
    }
    std::ranges::move(results, std::back_inserter(results_));
    std::vector<Fork> forks;
    for (size_t i = results_.size();
         i < rows_.size() && std::ssize(forks) < call.workers.count();) {
      forks.push_back(parts_.fork(call, 0, parts_.split_, rows_[i++]));
    }
    for (size_t i = 0; forks.empty() && i < call.outputs.size(); ++i) {
      call.outputs[i] = join(i, call.memory);
    }
    return forks;
  }

 private:
  [[nodiscard]] Value join(size_t output, Allocator& memory) const {
    if (results_.size() == 1) return results_[0][output];
    if (parts_.independent_) return interleave(results_, output, rows_, memory);
    std::vector<Tensor> items;
    items.reserve(results_.size());
    for (const auto& result : results_) items.push_back(result[output].tensor());
    return join_rows(items, memory);
  }

  [[nodiscard]] std::vector<Fork> finish_empty(const Invocation& call) const {
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const Type& type = parts_.outputs_[i];
      Shape shape;
      for (const Dim& dim : type.dims.value_or(Dims{0})) {
        shape.push_back(shape.empty() ? 0 : std::max<int64_t>(parts_.evaluate(dim, call, 0), 0));
      }
      const DType dtype = type.dtype == DType::undefined ? DType::float32 : type.dtype;
      call.outputs[i] = gather_rows({dtype, shape, nullptr, nullptr}, {}, call.memory);
    }
    return {};
  }

  const InParts& parts_;
  std::vector<Ints> rows_;
  Results results_;
};

InParts::InParts(const Graph& body, std::vector<bool> split, bool lenient)
    : Dispatch(all_inputs(split.size())),
      split_(std::move(split)),
      lenient_(lenient),
      independent_(!find_row_mixer(body, split_)) {
  for (const ValueId input : body.inputs) inputs_.push_back(body.type(input).outline());
  for (const auto& output : body.outputs) outputs_.push_back(body.type(output.value).outline());
  if (!independent_ || !sizes_follow(inputs_, outputs_) || batches_itself(body)) return;
  std::unordered_set<uint64_t> seen;
  row_bytes_.emplace_back(1);
  collect_sizes(body, seen, row_bytes_);
  for (const Node& node : body.nodes) {
    Measure measure{std::dynamic_pointer_cast<const PadsRows>(node.op)};
    if (!measure.op) continue;
    for (const ValueId input : node.inputs) {
      const auto found = std::ranges::find(body.inputs, input);
      if (found == body.inputs.end()) break;
      measure.inputs.push_back(static_cast<size_t>(found - body.inputs.begin()));
    }
    if (measure.inputs.size() == node.inputs.size()) measures_.push_back(std::move(measure));
  }
}

void InParts::infer(Inference& in) const {
  in.outputs = infer_subgraph(in, 0, lenient_ ? std::vector<bool>() : split_,
                              independent_ ? Dim::size() : 1);
  in.keep_rows_unless([&](size_t input, size_t axis) { return !split_[input] || axis != 0; });
  if (lenient_) return;
  const auto first = static_cast<size_t>(std::ranges::find(split_, true) - split_.begin());
  const auto& given = in.input(first).dims;
  const Dim rows = given && !given->empty() ? given->front() : Dim::size();
  for (Type& output : in.outputs) {
    if (!output.dims || output.dims->empty()) continue;
    Dim& size = output.dims->front();
    size = independent_ ? rows : (size.is_number() ? rows * size : Dim::size());
  }
}

std::unique_ptr<Control::Activation> InParts::activate(std::span<const Type> /*outputs*/) const {
  return std::make_unique<Progress>(*this);
}

std::optional<int64_t> InParts::count_rows(const Invocation& call) const {
  std::optional<int64_t> rows;
  for (size_t i = 0; i < split_.size(); ++i) {
    if (!split_[i]) continue;
    const Shape& shape = call.in(i).shape();
    if (shape.empty()) fail("input {} is a scalar, which has no items", i + 1);
    if (rows.value_or(shape[0]) != shape[0]) {
      if (lenient_) return std::nullopt;
      fail("one value has {} items, but another has {}", *rows, shape[0]);
    }
    rows = shape[0];
  }
  return rows;
}

std::vector<Ints> InParts::measure(const Invocation& call, int64_t rows) const {
  std::vector<Ints> lengths(static_cast<size_t>(rows));
  for (const Measure& measure : measures_) {
    std::vector<const Value*> inputs;
    inputs.reserve(measure.inputs.size());
    for (const size_t input : measure.inputs) inputs.push_back(call.inputs[input]);
    call.workers.for_ranges(rows, measure_ns_per_row, [&](int64_t row, int64_t end, Scratch&) {
      for (; row < end; ++row) {
        Ints& known = lengths[static_cast<size_t>(row)];
        try {
          known.push_back(measure.op->length(inputs, row));
        } catch (const Error&) {
          known.push_back(0);  // It goes first, and fails in the node that messages should name.
        }
      }
    });
  }
  return lengths;
}

std::vector<Ints> InParts::divide(const Invocation& call, int64_t rows) const {
  const auto rows_per_part = [&](int64_t length) -> int64_t {
    if (!divides()) return independent_ ? rows : 1;
    int64_t largest = 1;
    for (const Dim& bytes : row_bytes_) largest = std::max(largest, evaluate(bytes, call, length));
    return std::max<int64_t>(static_cast<int64_t>(limits::part_bytes) / largest, 1);
  };
  std::map<Ints, Ints> groups;
  if (groups_by_length()) {
    for (int64_t row = 0; Ints& lengths : measure(call, rows)) {
      groups[std::move(lengths)].push_back(row++);
    }
  } else {
    if (rows_per_part(1) >= rows) return {};
    Ints& all = groups[{1}] = Ints(static_cast<size_t>(rows));
    std::iota(all.begin(), all.end(), 0);
  }
  std::vector<Ints> parts;
  for (const auto& [lengths, group] : groups) {
    const int64_t size = std::ssize(group);
    const int64_t count = ceil_div(size, rows_per_part(std::ranges::max(lengths)));
    for (int64_t i = 0; i < count; ++i) {
      parts.emplace_back(group.begin() + Workers::share(size, count, i),
                         group.begin() + Workers::share(size, count, i + 1));
    }
  }
  return parts;
}

int64_t InParts::evaluate(const Dim& dim, const Invocation& call, int64_t otherwise) const {
  const auto value_of = [&](const Dim& symbol) -> Dim {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto& dims = inputs_[i].dims;
      for (size_t axis = 0; dims && axis < dims->size(); ++axis) {
        if ((*dims)[axis] == symbol) return axis == 0 && split_[i] ? 1 : call.in(i).shape()[axis];
      }
    }
    return otherwise;
  };
  try {
    return dim.substitute(value_of).number();
  } catch (const Error&) {
    return otherwise;  // The sizes do not meet, which the subgraph reports if it is run.
  }
}

}  // namespace troupe
