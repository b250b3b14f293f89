// Attention(Reshape(Linear(x, Wq)), Reshape(Linear(x, Wk)), Reshape(Linear(x, Wv)))
//     =>   h = Reshape(Linear(x, [Wq Wk Wv])); Attention(h, h, h), each taking its own heads
//
// In a decoding step the new keys and values are also outputs, so there a Split parts the product.
#include "graph/ops/cached_attention.hpp"
#include "graph/ops/movement.hpp"
#include "graph/ops/registry.hpp"
#include "graph/ops/weighted.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/evaluate.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

bool is_plain(const Node* linear) {
  return linear != nullptr && linear->input(Weighted::residual) == no_value &&
         linear->as<Linear>()->epilogue().is_linear();
}

bool same_input(const Node& a, const Node& b) {
  return a.input(0) == b.input(0) &&
         a.as<Linear>()->weight_shape()[0] == b.as<Linear>()->weight_shape()[0];
}

/// The Linear behind an operand that is [batch, length, width] cut into [batch, length, heads,
/// depth].
const Node* projection_of(const Editor& editor, const Node& attention, size_t operand) {
  const Node* reshape = editor.sole(attention.input(operand), "Reshape");
  const Node* linear = reshape != nullptr ? editor.sole(reshape->input(0), "Linear") : nullptr;
  if (!is_plain(linear)) return nullptr;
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
  Constants parts;
  Shape shape;
  for (const Node* node : nodes) {
    const int64_t channels = node->as<Linear>()->channels();
    const Constant* part = graph.constant(node->input(input));
    const std::vector<float> zeros(static_cast<size_t>(channels));
    const Constant piece = part != nullptr ? *part : Constant(Tensor::of({channels}, zeros));
    const int64_t before = shape.empty() ? 0 : shape.back();
    shape = piece.shape();
    shape[shape.size() - 1] += before;
    parts.emplace_back(piece);
  }
  return graph.add_constant(nodes[0]->label,
                            deferred(std::make_shared<const Concat>(-1, false), std::move(parts),
                                     Type::tensor(DType::float32, to_dims(shape))));
}

/// Adds one product that gives the outputs of several, side by side.
ValueId add_joint(Editor& editor, std::span<const Node* const> linears) {
  Graph& graph = editor.graph();
  const ValueId weights = join(graph, linears, Weighted::weights);
  Node joint{
      .type = "Linear",
      .inputs = {linears[0]->input(0), weights, join(graph, linears, Weighted::bias), no_value},
      .op = std::make_shared<const Linear>(graph.constant(weights)->shape())};
  for (const Node* linear : linears) {
    if (linear != linears[0]) joint.absorbed.push_back(linear->label);
    joint.absorbed.insert(joint.absorbed.end(), linear->absorbed.begin(), linear->absorbed.end());
  }
  return editor.add(std::move(joint), linears[0]->label);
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
    if (linear != nullptr && same_input(*linear, *values) &&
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
  const std::string& label = linears[0]->label;
  const ValueId shape =
      graph.add_constant("", Constant(Tensor::of<int64_t>({4}, {0, 0, heads, depth.number()})));
  const ValueId shared =
      editor.add(make_node("Reshape", {add_joint(editor, linears), shape}), label);
  for (const size_t i : operands) node.inputs[i] = shared;
  node.op = std::make_shared<const Attention>(settings);
}

void fuse_cached(Editor& editor, const Node& node) {
  std::vector<Node*> linears;
  for (const auto input :
       {CachedAttention::query, CachedAttention::new_keys, CachedAttention::new_values}) {
    Node* linear = editor.producer(node.input(input));
    while (linear != nullptr && linear->op->traits().view)
      linear = editor.producer(linear->input(0));
    if (linear == nullptr || linear->type != "Linear" || !is_plain(linear) ||
        linear->outputs.empty() || std::ranges::count(linears, linear) != 0) {
      return;
    }
    linears.push_back(linear);
    if (!same_input(*linear, *linears[0])) return;
  }
  Ints widths;
  for (const Node* linear : linears) widths.push_back(linear->as<Linear>()->channels());
  Graph& graph = editor.graph();
  Node split =
      make_node("Split",
                {add_joint(editor, std::vector<const Node*>(linears.begin(), linears.end())),
                 graph.add_constant("", Constant(Tensor::of({3}, widths)))},
                {{"axis", int64_t{-1}}});
  split.label = linears[0]->label;
  split.origin = node.origin;
  for (Node* linear : linears) split.outputs.push_back(std::exchange(linear->outputs, {})[0]);
  graph.nodes.push_back(std::move(split));
}

}  // namespace

void fuse_projections(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    if (node.type == "Attention") fuse(editor, node);
    if (node.type == "CachedAttention") fuse_cached(editor, node);
  });
}

}  // namespace troupe
