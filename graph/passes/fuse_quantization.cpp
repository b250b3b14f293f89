// Quantize(IntegerConv(x))                             =>   IntegerConv(x), giving integers
// Quantize(Elementwise(Dequantize(a), Dequantize(b)))  =>   QuantizedElementwise(a, b)
#include "graph/ops/elementwise.hpp"
#include "graph/ops/integer_product.hpp"
#include "graph/ops/quantization.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

using Coding = QuantizedElementwise::Coding;

/// How a QuantizeLinear or DequantizeLinear codes float32 as bytes, if that is one fixed way.
Coding coding_of(const Editor& editor, const Node* node) {
  if (node == nullptr) return std::nullopt;
  const bool quantizes = node->type == "QuantizeLinear";
  const ValueId reals = quantizes ? node->input(0) : node->outputs[0];
  const DType dtype = editor.type(quantizes ? node->outputs[0] : node->input(0)).dtype;
  const auto scale = editor.scalar(node->input(1));
  if (!scale || !is_byte(dtype) || editor.float_dims(reals) == nullptr) return std::nullopt;
  Quantization coding{.scale = *scale, .is_signed = dtype == DType::int8};
  if (node->input(2) == no_value) return coding;
  const Constant* zero = editor.graph().constant(node->input(2));
  if (zero == nullptr || zero->shape().count() != 1) return std::nullopt;
  coding.zero = zero->read().item<int32_t>();
  return coding;
}

/// What `node` comes to with the conversions around it, if it is a formula of tensors of one shape.
std::optional<Node> with_conversions(const Editor& editor, const Node& node, Coding output) {
  const auto* op = node.as<Elementwise>();
  const Dims* dims = editor.float_dims(node.outputs[0]);
  if (op == nullptr || dims == nullptr || !op->formula().has_vector_form()) return std::nullopt;
  Node fused{.type = "QuantizedElementwise", .label = node.label};
  std::vector<Coding> codings;
  for (const ValueId input : node.inputs) {
    if (editor.float_dims(input) == nullptr || *editor.dims(input) != *dims) return std::nullopt;
    const Node* source = editor.producer(input, "DequantizeLinear");
    codings.push_back(coding_of(editor, source));
    fused.inputs.push_back(codings.back() ? source->input(0) : input);
  }
  fused.op = std::make_shared<const QuantizedElementwise>(op->formula(), codings, output);
  return fused;
}

}  // namespace

void fuse_quantization(Graph& graph) {
  const auto quantizes = [](const Node& node) { return node.type == "QuantizeLinear"; };
  if (std::ranges::none_of(graph.nodes, quantizes)) return;
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    const Coding output = quantizes(node) ? coding_of(editor, &node) : std::nullopt;
    const Node* source = output ? editor.sole(node.input(0)) : nullptr;
    if (source == nullptr) return;
    const auto* product = source->as<IntegerProduct>();
    if (product != nullptr && source->input(Weighted::residual) == no_value) {
      editor.replace(node, {.type = source->type,
                            .label = source->label,
                            .inputs = source->inputs,
                            .op = product->quantized(*output)});
    } else if (auto fused = with_conversions(editor, *source, output)) {
      editor.replace(node, *std::move(fused));
    }
  });
}

}  // namespace troupe
