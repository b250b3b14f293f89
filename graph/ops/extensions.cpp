// Quantisation, and the operators of domains other than ONNX's own.
#include "graph/ops/integer_product.hpp"
#include "graph/ops/microsoft/microsoft.hpp"
#include "graph/ops/ml/ml.hpp"
#include "graph/ops/quantization.hpp"

namespace troupe {

std::vector<OpSpec> extension_ops() {
  std::vector<OpSpec> all;
  for (const auto family :
       {quantization_ops, integer_product_ops, ml::encoder_ops, ml::feature_ops, ml::linear_ops,
        ml::tree_ops, microsoft::fused_ops, microsoft::quantized_ops, microsoft::tokenizer_ops,
        microsoft::transformer_ops}) {
    std::ranges::move(family(), std::back_inserter(all));
  }
  return all;
}

}  // namespace troupe
