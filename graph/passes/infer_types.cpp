// x: float32[batch,seq,384]   Shape(x): int64[3], holding [batch,seq,384]
//
// Beside each operator's shape rule, this follows the elements of small tensors: exactly where all
// inputs are known, and as symbols through the operators that exporters do shape arithmetic with.
#include "graph/kernels/walk.hpp"
#include "graph/ops/elementwise.hpp"
#include "graph/passes/passes.hpp"
#include "memory/limits.hpp"

namespace troupe {
namespace {

using Types = std::span<const Type* const>;

std::optional<Dims> contents_of(const Type& type) {
  if (type.contents) return type.contents;
  if (!type.known || is_floating(type.dtype) || type.dtype == DType::uint64) return std::nullopt;
  const Ints numbers = type.known->to_vector<int64_t>();
  return Dims(numbers.begin(), numbers.end());
}

/// Runs the node's own kernel on positions in a table of symbols, to see where each one goes.
std::optional<Dims> follow_moves(const Operator& op, Types inputs, const Type& output) {
  Dims table;
  std::vector<Value> values(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    if (!op.traits().moved.contains(i)) {
      if (!inputs[i]->known) return std::nullopt;
      values[i] = *inputs[i]->known;
      continue;
    }
    const auto contents = contents_of(*inputs[i]);
    if (!contents) return std::nullopt;
    Ints positions;
    for (const Dim& element : *contents) {
      positions.push_back(std::ssize(table));
      table.push_back(element);
    }
    values[i] = Tensor::of(inputs[i]->shape(), positions);
  }
  const Type positions = Type::tensor(DType::int64, output.dims);
  const auto moved = evaluate(op, values, {&positions, 1});
  Dims result;
  for (const int64_t position : moved[0].tensor().elements<int64_t>()) {
    result.push_back(table[static_cast<size_t>(position)]);
  }
  return result;
}

std::optional<Dim> compute(const Node& node, const Dims& x, DType dtype) {
  if (node.type == "Equal") {
    const auto below_zero = [](const Dim& dim) { return dim.is_number() && dim.number() < 0; };
    if (x[0] == x[1]) return 1;
    if (differ(x[0], x[1]) || (x[0].is_size() && below_zero(x[1]))) return 0;
    return std::nullopt;
  }
  if (dtype != DType::int64 && dtype != DType::int32) return std::nullopt;
  // Sizes are small enough that narrowing them loses nothing, but sentinels such as "the end" are
  // not.
  if (dtype == DType::int32 && std::ranges::any_of(x, [](const Dim& dim) {
        return dim.is_number() && !std::in_range<int16_t>(dim.number());
      })) {
    return std::nullopt;
  }
  if (node.type == "Cast") return x[0];
  if (node.type == "Neg") return x[0] * -1;
  if (node.type == "Add") return x[0] + x[1];
  if (node.type == "Sub") return x[0] - x[1];
  if (node.type == "Mul") return x[0] * x[1];
  if (node.type == "Min") return min(x[0], x[1]);
  if (node.type == "Max") return max(x[0], x[1]);
  // Div truncates, which is rounding down only for sizes.
  if (node.type == "Div" && x[0].is_size() && x[1].is_size()) return x[0] / x[1];
  if (node.type == "Where" && x[0].is_number()) return x[0] != 0 ? x[1] : x[2];
  return std::nullopt;
}

std::optional<Dims> follow_arithmetic(const Node& node, Types inputs, const Type& output) {
  const Shape shape = output.shape();
  std::vector<Dims> operands;
  std::vector<Shape> strides;
  for (const Type* input : inputs) {
    auto contents = input != nullptr ? contents_of(*input) : std::nullopt;
    if (!contents) return std::nullopt;
    operands.push_back(std::move(*contents));
    strides.push_back(broadcast_strides(input->shape(), shape.size()));
  }
  const Walk walk(shape, strides);
  Dims result;
  for (int64_t index = 0; index < walk.count(); ++index) {
    const auto offsets = walk.offsets_at(index);
    Dims elements;
    for (size_t i = 0; i < operands.size(); ++i) {
      elements.push_back(operands[i][static_cast<size_t>(offsets[i])]);
    }
    const auto element = compute(node, elements, output.dtype);
    if (!element) return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

void follow_elements(const Node& node, Types inputs, std::vector<Type>& outputs) {
  const auto* op = node.as<Operator>();
  if (op == nullptr || op->traits().dynamic || !std::ranges::all_of(outputs, &Type::is_small))
    return;
  const auto known = [](const Type* type) { return type == nullptr || type->known; };
  Type& output = outputs[0];
  if (op->traits().reads_only_shapes) {
    // The rule has given the contents.
  } else if (std::ranges::all_of(inputs, known)) {
    std::vector<Value> values;
    for (const Type* input : inputs) values.push_back(input != nullptr ? *input->known : Value());
    values = evaluate(*op, values, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = Type::holding(values[i].tensor());
  } else if (op->traits().moved.contains(0)) {
    output.contents = follow_moves(*op, inputs, output);
  } else if (node.as<Elementwise>() != nullptr) {
    try {
      output.contents = follow_arithmetic(node, inputs, output);
    } catch (const Error&) {
      return;  // The arithmetic overflows, so it is left to wrap at run time.
    }
  }
  if (output.contents && all_numbers(*output.contents))
    output = Type::holding(contents_as_tensor(output));
}

/// Thrown past the handlers for a node's own faults.
struct TooIntricate {};

std::vector<Error> infer(Graph& graph, size_t repeats);

std::vector<Type> infer_subgraph(const Graph& outer, Node& node, size_t index,
                                 std::vector<Type> inputs, size_t repeats) {
  if (repeats > limits::subgraph_inferences) throw TooIntricate{};
  Graph& subgraph = node.subgraphs.at(index);
  if (inputs.size() + node.captures != subgraph.inputs.size()) {
    fail("{} has {} inputs, but is given {}", subgraph.name, subgraph.inputs.size() - node.captures,
         inputs.size());
  }
  for (const ValueId captured : std::span(node.inputs).last(node.captures)) {
    inputs.push_back(either(outer.type(captured), outer.type(captured)));
    inputs.back().known = outer.type(captured).known;
  }
  for (size_t i = 0; i < inputs.size(); ++i) subgraph.values[subgraph.inputs[i]].type = inputs[i];
  infer(subgraph, repeats);
  std::vector<Type> outputs;
  outputs.reserve(subgraph.outputs.size());
  for (const auto& output : subgraph.outputs) outputs.push_back(subgraph.type(output.value));
  return outputs;
}

/// `repeats` is how often the controls around the graph have come back to it.
std::vector<Error> infer(Graph& graph, size_t repeats) {
  std::vector<Error> problems;
  for (Node& node : graph.nodes) {
    const auto inputs = graph.input_types(node);
    Inference in(inputs, node.outputs.size());
    in.adaptable = true;
    std::vector<size_t> visits(node.subgraphs.size());
    in.subgraphs = [&](size_t index, std::vector<Type> types) {
      return infer_subgraph(graph, node, index, std::move(types), repeats * ++visits.at(index));
    };
    try {
      if (apply_rule(*node.op, in) && in.adaptation == Inference::Adaptation::none) {
        follow_elements(node, inputs, in.outputs);
      }
    } catch (const Error& error) {
      problems.push_back(error.within(node.full_label()));
      std::ranges::fill(in.outputs, Type{});
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      graph.values[node.outputs[i]].type = std::move(in.outputs[i]);
    }
  }
  return problems;
}

}  // namespace

std::vector<Error> infer_types(Graph& graph) try {
  return infer(graph, 1);
} catch (const TooIntricate&) {
  unsupported("{}: its loops nest too deeply for their types to be worked out", graph.name);
}

}  // namespace troupe
