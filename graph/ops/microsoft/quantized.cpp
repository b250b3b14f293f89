// Quantised operators, written out in QDQ form.
#include "graph/ops/microsoft/microsoft.hpp"
#include "graph/ops/quantization.hpp"

namespace troupe::microsoft {
namespace {

/// The standard operator `type` on real numbers. Each of its `operands` is three inputs, and the
/// output's scale and zero point follow them.
OpSpec in_real_numbers(std::string_view name, const char* type, size_t operands) {
  const auto make = [=](AttributeReader& attributes) {
    read_as(type, attributes);
    const bool channels_last = attributes.flag("channels_last");
    return std::make_shared<const Composite>([=](Expansion& e) -> ValueIds {
      ValueIds inputs;
      for (size_t i = 0; i < operands; ++i) inputs.push_back(add_dequantized(e, 3 * i));
      if (channels_last) inputs[0] = add_moved_axis(e, inputs[0], -1, 1);
      const ValueId y = e.add(type, inputs, attributes_without(e, {"channels_last"}));
      return {add_quantized(e, channels_last ? add_moved_axis(e, y, 1, -1) : y, 3 * operands)};
    });
  };
  return {name, 2, 3 * operands + 2, make};
}

/// A standard operator whose first input and output may have their channels last.
OpSpec in_either_layout(std::string_view name, const char* type, bool last_by_default) {
  const auto make = [=](AttributeReader& attributes) {
    read_as(type, attributes);
    const bool channels_last = attributes.flag("channels_last", last_by_default);
    return std::make_shared<const Composite>([=](Expansion& e) -> ValueIds {
      ValueIds inputs = e.source().inputs;
      if (channels_last) inputs[0] = add_moved_axis(e, inputs[0], -1, 1);
      const ValueId y = e.add(type, inputs, attributes_without(e, {"channels_last"}));
      return {channels_last ? add_moved_axis(e, y, 1, -1) : y};
    });
  };
  return {name, 1, 9, make};
}

Definition softmax(AttributeReader& attributes) {
  const int64_t axis = attributes.integer("axis", -1);
  const bool flattens = attributes.integer("opset", 13) < 13 && axis != -1;
  return [=](Expansion& e) -> ValueIds {
    const ValueId x = add_dequantized(e, 0);
    if (!flattens) return {add_quantized(e, e.add("Softmax", {x}, {{"axis", axis}}), 3)};
    const ValueId rows = e.add("Softmax", {e.add("Flatten", {x}, {{"axis", axis}})});
    return {add_quantized(e, e.add("Reshape", {rows, e.add("Shape", {x})}), 3)};
  };
}

Definition concat(AttributeReader& attributes) {
  read_as("Concat", attributes);
  return [](Expansion& e) -> ValueIds {
    // Each part is brought to the output's scale, so that bytes are what is joined.
    ValueIds parts;
    for (size_t i = 2; i < e.source().inputs.size(); i += 3) {
      parts.push_back(add_quantized(e, add_dequantized(e, i), 0));
    }
    return {e.add("Concat", parts, e.source().attributes)};
  };
}

ValueIds where(Expansion& e) {
  return {add_quantized(
      e, e.add("Where", {e.source().input(0), add_dequantized(e, 1), add_dequantized(e, 4)}), 7)};
}

ValueIds dynamic_matmul(Expansion& e) {
  const ValueId a =
      e.add("DequantizeLinear", e.add_many(3, "DynamicQuantizeLinear", {e.source().input(0)}));
  return {add_term(e, e.add("MatMul", {a, add_dequantized(e, 1, -1)}), e.source().input(4))};
}

ValueIds matmul_to_float(Expansion& e) {
  const ValueId product =
      e.add("MatMul", {add_dequantized(e, {0, 2, 4}, -2), add_dequantized(e, {1, 3, 5}, -1)});
  return {add_term(e, product, e.source().input(6))};
}

Definition gemm(AttributeReader& attributes) {
  const Attributes turns{{"transA", attributes.integer("transA", 0)},
                         {"transB", attributes.integer("transB", 0)}};
  return [=, axis = attributes.flag("transB") ? 0 : 1,
          alpha = attributes.real("alpha", 1)](Expansion& e) -> ValueIds {
    const Node& node = e.source();
    ValueId y = e.add("Gemm", {add_dequantized(e, 0), add_dequantized(e, 3, axis)}, turns);
    if (node.input(6) != no_value) {
      const ValueId scale = e.add("Mul", {node.input(1), node.input(4)});
      y = e.add("Add", {y, e.add("Mul", {add_cast(e, node.input(6)), scale})});
    }
    y = add_scaled(e, y, alpha);
    return {node.input(7) == no_value ? y : add_quantized(e, y, 7)};
  };
}

/// Its weights are widened once, and its activations are never rounded.
Definition lstm(AttributeReader& attributes) {
  read_as("LSTM", attributes);
  return [](Expansion& e) {
    const Node& node = e.source();
    ValueIds inputs = node.inputs;
    inputs.resize(8, no_value);
    for (const size_t i : {1U, 2U}) {
      // There is a scale for each direction, or for each of its outputs.
      const ValueId weights = add_transpose(e, node.input(i), {0, 2, 1});
      const ValueId scales = add_reshape(e, node.input(6 + 2 * i), {-1});
      const ValueId zeros = add_reshape(e, node.input(7 + 2 * i), {-1});
      const ValueId shape =
          e.add("Concat", {e.add("Shape", {scales}), e.integers({-1})}, {{"axis", int64_t{0}}});
      const ValueId rows =
          e.add("DequantizeLinear", {e.add("Reshape", {weights, shape}), scales, zeros},
                {{"axis", int64_t{0}}});
      inputs[i] = e.add("Reshape", {rows, e.add("Shape", {weights})});
    }
    return e.add_many(node.outputs.size(), "LSTM", inputs, node.attributes);
  };
}

template <bool ToIntegers>
Definition requantize(AttributeReader& attributes) {
  return [axis = attributes.integer("axis", 1)](Expansion& e) -> ValueIds {
    return {e.add(ToIntegers ? "QuantizeLinear" : "DequantizeLinear", e.source().inputs,
                  {{"axis", axis}})};
  };
}

}  // namespace

std::vector<OpSpec> quantized_ops() {
  return {
      composite("com.microsoft.DequantizeLinear", 2, 3, requantize<false>),
      composite("com.microsoft.DynamicQuantizeLSTM", 3, 12, lstm, 3),
      composite("com.microsoft.DynamicQuantizeMatMul", 3, 5, dynamic_matmul),
      composite("com.microsoft.MatMulIntegerToFloat", 4, 7, matmul_to_float),
      in_either_layout("com.microsoft.NhwcMaxPool", "MaxPool", true),
      composite("com.microsoft.QGemm", 6, 9, gemm),
      in_real_numbers("com.microsoft.QLinearAdd", "Add", 2),
      in_real_numbers("com.microsoft.QLinearAveragePool", "AveragePool", 1),
      composite("com.microsoft.QLinearConcat", 5, OpSpec::any, concat),
      in_either_layout("com.microsoft.QLinearConv", "QLinearConv", false),
      in_real_numbers("com.microsoft.QLinearGlobalAveragePool", "GlobalAveragePool", 1),
      in_real_numbers("com.microsoft.QLinearLeakyRelu", "LeakyRelu", 1),
      in_real_numbers("com.microsoft.QLinearMul", "Mul", 2),
      in_real_numbers("com.microsoft.QLinearSigmoid", "Sigmoid", 1),
      composite("com.microsoft.QLinearSoftmax", 2, 5, softmax),
      composite("com.microsoft.QLinearWhere", 9, 9, where),
      composite("com.microsoft.QuantizeLinear", 2, 3, requantize<true>),
  };
}

}  // namespace troupe::microsoft
