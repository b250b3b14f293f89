// MatMul(Dequantize(x), Dequantize(constant))          =>   IntegerLinear(x, constant)
// Cast(MatMulInteger(x, constant)) * (scale * scales)  =>   IntegerLinear(x, constant)
//
// The same goes for Conv. Any other quantised constant becomes a real one, but for a table that
// rows are gathered from.
#include "graph/ops/integer_product.hpp"
#include "graph/ops/movement.hpp"
#include "graph/ops/quantization.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/evaluate.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

constexpr std::string_view dequantize_type = "DequantizeLinear";

/// Whether `value` is omitted, or is certain to be one number.
bool is_single(const Editor& editor, ValueId value) {
  return value == no_value || (editor.dims(value) != nullptr && product(*editor.dims(value)) == 1);
}

/// Nothing unless `node` dequantizes constants.
std::optional<Constants> quantized_inputs(const Editor& editor, const Node* node) {
  if (node == nullptr || node->type != dequantize_type || editor.dims(node->outputs[0]) == nullptr)
    return std::nullopt;
  return constant_inputs(editor.graph(), *node);
}

bool is_quantized_constant(const Editor& editor, const Node* node) {
  return quantized_inputs(editor, node).has_value();
}

/// A number for each of `channels`, from a constant that has that many or has one.
template <class T>
std::optional<std::vector<T>> per_channel(const Editor& editor, ValueId value, int64_t channels,
                                          T otherwise) {
  const Constant* constant = editor.graph().constant(value);
  if (constant == nullptr && value != no_value) return std::nullopt;
  auto numbers = constant != nullptr ? constant->read().to_vector<T>() : std::vector{otherwise};
  if (numbers.size() == 1) numbers.resize(static_cast<size_t>(channels), T{numbers[0]});
  return std::ssize(numbers) == channels ? std::optional(numbers) : std::nullopt;
}

/// A tensor of integers, with its scale and zero point, which may be omitted.
struct Operand {
  ValueId integers;
  ValueId scale;
  ValueId zero;
};

/// The node that stands for `product`, if its operands suit the integer kernel.
std::optional<Node> integer_product(const Editor& editor, const Node& product, const Operand& x,
                                    const Operand& w, bool transposed = false) {
  Graph& graph = editor.graph();
  const Constant* integers = graph.constant(w.integers);
  if (integers == nullptr || !is_byte(integers->dtype()) || integers->shape().count() == 0 ||
      !is_byte(editor.type(x.integers).dtype) || !is_single(editor, x.scale) ||
      !is_single(editor, x.zero)) {
    return std::nullopt;
  }
  Shape shape = integers->shape();
  std::optional<IntegerWindow> window;
  if (product.type.starts_with("Conv")) {
    AttributeReader attributes(product.attributes);
    window.emplace(attributes);
  } else if (shape.size() != 2) {
    return std::nullopt;
  } else if (transposed) {
    shape = {shape[1], shape[0]};
  }
  const auto op = std::make_shared<const IntegerProduct>(shape, window);
  const auto scales = per_channel(editor, w.scale, op->channels(), 1.0F);
  const auto zeros = per_channel(editor, w.zero, op->channels(), int32_t{0});
  if (!scales || !zeros) return std::nullopt;
  const Constant packed = op->pack_integers(*integers, *zeros, transposed);
  const std::string& name = graph.values[w.integers].name;
  return Node{.type = window ? "IntegerConv" : "IntegerLinear",
              .label = product.label,
              .inputs = {x.integers,
                         graph.add_constant(name + "/scales",
                                            Constant(Tensor::of({op->channels()}, *scales))),
                         no_value, no_value, graph.add_constant(name, packed), x.scale, x.zero},
              .op = op};
}

void match_dequantized(Editor& editor, Node& node) {
  const bool convolves = node.type == "Conv";
  const Node* transpose = convolves ? nullptr : editor.producer(node.input(1), "Transpose");
  const Node* x = editor.producer(node.input(0), dequantize_type);
  const Node* w = editor.producer(transpose != nullptr ? transpose->input(0) : node.input(1));
  const ValueId bias = node.input(2);
  if (x == nullptr || !is_quantized_constant(editor, w) ||
      (bias != no_value && editor.graph().constant(bias) == nullptr &&
       !is_quantized_constant(editor, editor.producer(bias)))) {
    return;
  }
  const size_t rank = editor.dims(w->outputs[0])->size();
  const bool transposed =
      transpose != nullptr && transpose->as<Transpose>()->order(rank) == Ints{1, 0};
  const bool per_tensor = is_single(editor, w->input(1)) && is_single(editor, w->input(2));
  if (!per_tensor && w->as<Requantize>()->axis(rank) != (convolves || transposed ? 0 : 1)) return;
  const auto operand = [](const Node* from) {
    return Operand{from->input(0), from->input(1), from->input(2)};
  };
  if (auto found = integer_product(editor, node, operand(x), operand(w), transposed)) {
    found->inputs[Weighted::bias] = bias;
    editor.replace(node, *std::move(found));
  }
}

void match_cast(Editor& editor, Node& node) {
  const Node* product = editor.sole(node.input(0));
  if (product == nullptr || (product->type != "MatMulInteger" && product->type != "ConvInteger"))
    return;
  const Operand x{product->input(0), no_value, product->input(2)};
  const Operand w{product->input(1), no_value, product->input(3)};
  if (auto found = integer_product(editor, *product, x, w)) editor.replace(node, *std::move(found));
}

/// Takes in a factor that is known only at run time, and leaves any constant one to be fused.
void match_scale(Editor& editor, Node& node) {
  for (const auto& [sums, factor] : either_order(node)) {
    const Node* product = editor.sole(sums);
    if (product == nullptr || product->as<IntegerProduct>() == nullptr ||
        product->input(IntegerProduct::input_scale) != no_value ||
        product->input(Weighted::bias) != no_value ||
        *editor.dims(sums) != *editor.dims(node.outputs[0])) {
      continue;
    }
    Node scaled{.type = product->type,
                .label = product->label,
                .inputs = product->inputs,
                .op = product->op};
    const Node* scales = editor.producer(factor, "Mul");
    if (scales == nullptr) continue;
    for (const auto& [dynamic, fixed] : either_order(*scales)) {
      if (editor.graph().constant(fixed) == nullptr || !is_single(editor, dynamic)) continue;
      scaled.inputs[IntegerProduct::input_scale] = dynamic;
      const std::string label = product->label;
      return editor.replace(node, make_node("Mul", {editor.add(std::move(scaled), label), fixed}));
    }
  }
}

void gather_first(Editor& editor, Node& node) {
  const Node* table = editor.producer(node.input(0));
  if (!is_quantized_constant(editor, table) || !is_single(editor, table->input(1)) ||
      !is_single(editor, table->input(2))) {
    return;
  }
  const ValueId rows = editor.add(
      make_node("Gather", {table->input(0), node.input(1)}, node.attributes), node.label);
  editor.replace(node, make_node(table->type, {rows, table->input(1), table->input(2)}));
}

}  // namespace

void find_integer_products(Graph& graph) {
  const auto is_quantized = [](const Node& node) {
    return node.type == dequantize_type || node.type.ends_with("Integer");
  };
  if (std::ranges::none_of(graph.nodes, is_quantized)) return;
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    if (editor.float_dims(node.outputs[0]) == nullptr) return;
    if (node.type == "MatMul" || node.type == "Conv") return match_dequantized(editor, node);
    if (node.type == "Cast") return match_cast(editor, node);
    if (node.type == "Mul") return match_scale(editor, node);
    if (node.type == "Gather") gather_first(editor, node);
  });
  for (const Node& node : graph.nodes) {
    if (auto inputs = quantized_inputs(editor, &node)) {
      graph.set_constant(node.outputs[0],
                         deferred(std::static_pointer_cast<const Operator>(node.op),
                                  *std::move(inputs), graph.type(node.outputs[0])));
    }
  }
  tidy(graph);
  fold_constants(graph);
}

}  // namespace troupe
