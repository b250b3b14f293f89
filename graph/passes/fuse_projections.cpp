// Attention(Reshape(Linear(x, Wq)), Reshape(Linear(x, Wk)), Reshape(Linear(x, Wv)))
//     =>   h = Reshape(Linear(x, [Wq Wk Wv])); Attention(h, h, h), each taking its own heads
#include "graph/ops/attention.hpp"
#include "graph/ops/movement.hpp"
#include "graph/ops/registry.hpp"
#include "graph/ops/weighted.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

/// The Linear behind an operand that is [batch, length, width] cut into [batch, length, heads,
/// depth].
const Node* projection_of(const Editor& editor, const Node& attention, size_t operand) {
  const Node* reshape = editor.sole(attention.input(operand), "Reshape");
  const Node* linear = reshape != nullptr ? editor.sole(reshape->input(0), "Linear") : nullptr;
  if (linear == nullptr || linear->input(Weighted::residual) != no_value ||
      !linear->as<Linear>()->epilogue().is_linear()) {
    return nullptr;
  }
  const Dims* flat = editor.dims(reshape->input(0));
  const Dims& cut = *editor.dims(attention.input(operand));
  const bool fits = flat != nullptr && flat->size() == 3 && cut.size() == 4 &&
                    (*flat)[0] == cut[0] && (*flat)[1] == cut[1] && cut[2].is_number() &&
                    cut[3].is_number() && (*flat)[2] != 0 && (*flat)[2] == cut[2] * cut[3] &&
                    attention.as<Attention>()->settings().operands[operand].order[1] == 2;
  return fits ? linear : nullptr;
}

/// The weights or the biases of several nodes, side by side.
ValueId join(Graph& graph, std::span<const Node* const> nodes, Weighted::Input input) {
  std::vector<Constant> parts;
  Shape shape;
  for (const Node* node : nodes) {
    const int64_t channels = node->as<Linear>()->channels();
    const Constant* part = graph.constant(node->input(input));
    const std::vector<float> zeros(static_cast<size_t>(channels));
    parts.push_back(part != nullptr ? *part : Constant(Tensor::of({channels}, zeros)));
    const int64_t before = shape.empty() ? 0 : shape.back();
    shape = parts.back().shape();
    shape[shape.size() - 1] += before;
  }
  return graph.add_constant(nodes[0]->label,
                            {DType::float32, shape, [parts, shape] {
                               std::vector<Value> values;
                               for (const Constant& part : parts) values.emplace_back(part.read());
                               const Type type = Type::tensor(DType::float32, to_dims(shape));
                               return evaluate(Concat(-1, false), values, {&type, 1})[0].tensor();
                             }});
}

void fuse(Editor& editor, Node& node) {
  // Keys and values always come from one place, and in self-attention so do the queries.
  const Node* values = projection_of(editor, node, Attention::value);
  if (values == nullptr) return;
  const Dim depth = editor.dims(node.input(Attention::value))->back();
  std::vector<size_t> operands;
  std::vector<const Node*> linears;
  for (size_t i = 0; i < 3; ++i) {
    const Node* linear = projection_of(editor, node, i);
    if (linear != nullptr && linear->input(0) == values->input(0) &&
        linear->as<Linear>()->weight_shape()[0] == values->as<Linear>()->weight_shape()[0] &&
        editor.dims(node.input(i))->back() == depth) {
      operands.push_back(i);
      linears.push_back(linear);
    }
  }
  if (operands.size() < 2) return;

  Graph& graph = editor.graph();
  auto settings = node.as<Attention>()->settings();
  int64_t heads = 0;
  for (const size_t i : operands) {
    settings.operands[i].first_head = heads;
    settings.operands[i].heads = (*editor.dims(node.input(i)))[2].number();
    heads += settings.operands[i].heads;
  }
  const ValueId weights = join(graph, linears, Weighted::weights);
  Node joint{.type = "Linear",
             .inputs = {values->input(0), weights, join(graph, linears, Weighted::bias), no_value},
             .op = std::make_shared<const Linear>(graph.constant(weights)->shape())};
  for (const Node* linear : linears) {
    if (linear != linears[0]) joint.absorbed.push_back(linear->label);
    joint.absorbed.insert(joint.absorbed.end(), linear->absorbed.begin(), linear->absorbed.end());
  }
  const std::string& label = linears[0]->label;
  const ValueId shape =
      graph.add_constant("", Constant(Tensor::of<int64_t>({4}, {0, 0, heads, depth.number()})));
  const ValueId shared =
      editor.add(make_node("Reshape", {editor.add(std::move(joint), label), shape}), label);
  for (const size_t i : operands) node.inputs[i] = shared;
  node.op = std::make_shared<const Attention>(settings);
}

}  // namespace

void fuse_projections(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    if (node.type == "Attention") fuse(editor, node);
  });
}

}  // namespace troupe
