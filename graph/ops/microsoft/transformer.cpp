// The parts of a transformer: embeddings, attention and normalisation.
#include <limits>

#include "graph/ops/microsoft/microsoft.hpp"
#include "graph/ops/normalization.hpp"
#include "graph/ops/quantization.hpp"

namespace troupe::microsoft {
namespace {

/// The size of one axis, as a vector.
ValueId add_size(Expansion& e, ValueId x, int64_t axis) {
  return add_slice(e, e.add("Shape", {x}), 0, axis, axis + 1);
}

/// Takes the numbers of rows, queries and keys, and perhaps a mask. It gives what is to be added to
/// the scores. A mask holds a flag for each key, or for each query and key, or each row's end, or
/// each row's end and then each row's start.
struct AttentionBias final : Operator {
  bool causal;
  float masked;

  AttentionBias(bool is_causal, float fill)
      : Operator({.shape_inputs = {0}, .sized_by_batch = true}), causal(is_causal), masked(fill) {}

  void infer(Inference& in) const override {
    in.output().dtype = DType::float32;
    const Dims sizes = in.sizes(0);
    if (sizes.size() != 3) fail("the input must have 3 axes");
    const size_t rank = in.has(1) ? in.rank(1) : 0;
    in.output().dims = Dims{sizes[0], 1, causal || rank == 3 ? sizes[1] : 1, sizes[2]};
    if (in.has(1)) {
      in.require_index(1);
      in.require_rank(1, 1, 3);
      if (rank != 1) in.require_dims(1, rank == 2 ? Dims{sizes[0], sizes[2]} : sizes);
      if (differ(in.dims(1)[0], sizes[0]) && differ(in.dims(1)[0], sizes[0] * 2)) {
        fail("the mask {} does not fit a batch of {}", describe(in.input(1)), to_string(sizes[0]));
      }
    }
    in.keep_rows_unless(
        [&](size_t, size_t rows) { return rows != 0 || in.dims(1)[0] != sizes[0]; });
  }

  void run(const Invocation& call) const override {
    const int64_t batch = call.out().shape()[0];
    const int64_t queries = call.out().shape()[2];
    const int64_t keys = call.out().shape()[3];
    const size_t rank = call.has(1) ? call.in(1).rank() : 0;
    const Tensor mask = rank != 0 ? call.in(1).as(DType::int64) : Tensor();
    const auto* given = mask.data<int64_t>();
    call.workers.for_ranges(
        batch * queries, static_cast<double>(keys), [&](int64_t first, int64_t last, Scratch&) {
          for (int64_t line = first; line < last; ++line) {
            const int64_t row = line / queries;
            const int64_t end = rank == 1 ? given[row] : keys;
            const int64_t start = rank == 1 && mask.count() != batch ? given[batch + row] : 0;
            const int64_t future = causal ? keys - queries + line % queries + 1 : keys;
            const int64_t* flags = rank > 1 ? given + (rank == 2 ? row : line) * keys : nullptr;
            float* bias = call.out().data<float>() + line * keys;
            for (int64_t key = 0; key < keys; ++key) {
              const bool seen = key >= start && key < end && (flags == nullptr || flags[key] > 0);
              bias[key] =
                  key >= future ? std::numeric_limits<float>::lowest() : (seen ? 0 : masked);
            }
          }
        });
  }
};

/// What the attention operators have in common.
class Heads {
 public:
  /// The optional inputs.
  struct Context {
    ValueId mask;
    ValueId bias;
    ValueId past_keys = no_value;
    ValueId past_values = no_value;
  };

  explicit Heads(AttributeReader& attributes)
      : count_(attributes.require<int64_t>("num_heads")),
        scale_(attributes.real("scale", 0)),
        masked_(attributes.real("mask_filter_value", -10000)),
        causal_(attributes.flag("unidirectional")) {
    if (count_ < 1) fail("num_heads is {}", count_);
    for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
      if (attributes.flag(name)) unsupported("{} is not supported", name);
    }
  }

  /// From [batch, length, width] to [batch, heads, length, depth].
  ValueId split(Expansion& e, ValueId x) const {
    return add_transpose(e, add_reshape(e, x, {0, 0, count_, -1}), {0, 2, 1, 3});
  }

  /// Takes operands that have been split. Gives the result, and all the keys and values.
  ValueIds attend(Expansion& e, ValueId q, ValueId k, ValueId v, const Context& context) const {
    if (context.past_keys != no_value) {
      k = e.add("Concat", {context.past_keys, k}, {{"axis", int64_t{2}}});
      v = e.add("Concat", {context.past_values, v}, {{"axis", int64_t{2}}});
    }
    const ValueId x = e.source().input(0);
    ValueId bias = context.bias;
    if (causal_ || context.mask != no_value) {
      const ValueId sizes =
          e.add("Concat", {add_size(e, x, 0), add_size(e, x, 1), add_size(e, k, 2)},
                {{"axis", int64_t{0}}});
      const ValueId hidden = e.add("AttentionBias", {sizes, context.mask},
                                   {{"causal", int64_t{causal_}}, {"masked", masked_}},
                                   std::make_shared<const AttentionBias>(causal_, masked_));
      bias = add_term(e, e.add("CastLike", {hidden, q}), bias);
    }
    const ValueId scale =
        scale_ != 0 ? e.constant(Tensor::scalar(scale_))
                    : e.add("Reciprocal", {e.add("Sqrt", {add_cast(e, add_size(e, q, 3))})});
    const ValueId dots = e.add("MatMul", {q, add_transpose(e, k, {0, 1, 3, 2})});
    const ValueId scores = add_term(e, e.add("Mul", {dots, e.add("CastLike", {scale, q})}), bias);
    const ValueId mixed = e.add("MatMul", {e.add("Softmax", {scores}), v});
    return {add_reshape(e, add_transpose(e, mixed, {0, 2, 1, 3}), {0, 0, -1}), k, v};
  }

  /// The same for operands that have not, with keys and values stacked in `past` and in the result.
  ValueIds attend_stacked(Expansion& e, const ValueIds& operands, ValueId mask, ValueId bias,
                          ValueId past) const {
    const auto part = [&](int64_t i) {
      return past == no_value ? no_value : e.add("Gather", {past, e.constant(Tensor::scalar(i))});
    };
    const ValueIds results = attend(e, split(e, operands[0]), split(e, operands[1]),
                                    split(e, operands[2]), {mask, bias, part(0), part(1)});
    const auto lifted = [&](size_t i) { return e.add("Unsqueeze", {results[i], e.integers({0})}); };
    return {results[0], e.add("Concat", {lifted(1), lifted(2)}, {{"axis", int64_t{0}}})};
  }

 private:
  int64_t count_;
  float scale_;
  float masked_;
  bool causal_;
};

/// The parts of the last axis for queries, keys and values, which are equal unless `widths` say.
ValueIds add_thirds(Expansion& e, ValueId x, const Ints& widths = {}) {
  if (x == no_value) return {x, x, x};
  return e.add_many(3, "Split", {x, widths.empty() ? no_value : e.integers(widths)},
                    {{"axis", int64_t{-1}}});
}

Definition attention(AttributeReader& attributes) {
  return
      [heads = Heads(attributes), widths = attributes.integers("qkv_hidden_sizes")](Expansion& e) {
        const Node& node = e.source();
        const ValueIds weights = add_thirds(e, node.input(1), widths);
        const ValueIds biases = add_thirds(e, node.input(2), widths);
        ValueIds operands;
        for (size_t i = 0; i < 3; ++i) {
          operands.push_back(add_term(e, e.add("MatMul", {node.input(0), weights[i]}), biases[i]));
        }
        return heads.attend_stacked(e, operands, node.input(3), node.input(5), node.input(4));
      };
}

Definition quantized_attention(AttributeReader& attributes) {
  return [heads = Heads(attributes)](Expansion& e) {
    const Node& node = e.source();
    const ValueId product =
        e.add("MatMul", {add_dequantized(e, {0, 3, 6}), add_dequantized(e, {1, 4, 7})});
    return heads.attend_stacked(e, add_thirds(e, add_term(e, product, node.input(2))),
                                node.input(5), no_value, node.input(8));
  };
}

Definition multi_head_attention(AttributeReader& attributes) {
  return [heads = Heads(attributes)](Expansion& e) {
    const Node& node = e.source();
    if (node.input(1) == no_value || node.input(2) == no_value) {
      unsupported("packed queries, keys and values are not supported");
    }
    const ValueIds biases = add_thirds(e, node.input(3));
    const auto operand = [&](size_t i) {
      // A decoder's later steps are given the encoder's keys and values, already split.
      const auto& dims = e.type(node.input(i)).dims;
      return dims && dims->size() == 4 ? node.input(i)
                                       : heads.split(e, add_term(e, node.input(i), biases[i]));
    };
    if ((node.input(6) == no_value) != (node.input(7) == no_value)) fail("it has only half a past");
    return heads.attend(e, operand(0), operand(1), operand(2),
                        {node.input(4), node.input(5), node.input(6), node.input(7)});
  };
}

ValueId add_norm(Expansion& e, ValueIds inputs, float epsilon, bool centered = true,
                 int64_t axis = -1) {
  return e.add("LayerNormalization", std::move(inputs),
               {{"axis", axis}, {"epsilon", epsilon}, {"centered", int64_t{centered}}},
               std::make_shared<const LayerNorm>(axis, epsilon, centered));
}

Definition simplified_norm(AttributeReader& attributes) {
  attributes.integer("stash_type", 1);  // Statistics are float32, which is the most it can ask.
  return [axis = attributes.integer("axis", -1),
          epsilon = attributes.real("epsilon", 1e-5F)](Expansion& e) -> ValueIds {
    return {add_norm(e, e.source().inputs, epsilon, false, axis)};
  };
}

template <bool Centered>
Definition skip_norm(AttributeReader& attributes) {
  return [epsilon = attributes.real("epsilon", 1e-12F)](Expansion& e) -> ValueIds {
    const Node& node = e.source();
    // Either term may be the product that the bias belongs to, and both are fused into it.
    const ValueId sum =
        add_term(e, e.add("Add", {node.input(0), node.input(1)}), node.input(Centered ? 4 : 3));
    const auto mean_of = [&](ValueId x) { return e.add("ReduceMean", {x, e.integers({-1})}); };
    const ValueId mean = mean_of(sum);
    const ValueId deviation = Centered ? e.add("Sub", {sum, mean}) : sum;
    const ValueId variance =
        e.add("Add", {mean_of(e.add("Mul", {deviation, deviation})), e.like(epsilon, sum)});
    return {
        add_norm(e, {sum, node.input(2), Centered ? node.input(3) : no_value}, epsilon, Centered),
        mean, e.add("Reciprocal", {e.add("Sqrt", {variance})}), sum};
  };
}

template <bool Quantized>
Definition embed_norm(AttributeReader& attributes) {
  attributes.integer("mask_index_type", 0);  // It says only whether the second output is read.
  return [epsilon = attributes.real("epsilon", 1e-12F)](Expansion& e) -> ValueIds {
    const Node& node = e.source();
    const auto real = [&](size_t i) {
      return Quantized ? add_dequantized(e, {i, i + 6, i + 11}) : node.input(i);
    };
    const ValueId tokens = node.input(0);
    ValueId positions = Quantized ? no_value : node.input(8);
    if (positions == no_value) {
      const auto number = [&](int64_t value) { return e.constant(Tensor::scalar(value)); };
      positions = e.add("Range", {number(0), add_size(e, tokens, 1), number(1)});
    }
    ValueId sum =
        e.add("Add", {e.add("Gather", {real(2), tokens}), e.add("Gather", {real(3), positions})});
    if (node.input(1) != no_value)
      sum = e.add("Add", {sum, e.add("Gather", {real(4), node.input(1)})});
    const ValueId mask = node.input(7) != no_value ? node.input(7) : e.add("Sub", {tokens, tokens});
    return {add_norm(e, {sum, real(5), real(6)}, epsilon),
            e.add("ReduceSum", {add_cast(e, mask, DType::int32), e.integers({1})},
                  {{"keepdims", int64_t{0}}}),
            sum};
  };
}

}  // namespace

std::vector<OpSpec> transformer_ops() {
  return {
      // ONNX Runtime writes this one into the standard domain.
      composite("SimplifiedLayerNormalization", 2, 2, simplified_norm),
      composite("com.microsoft.Attention", 2, 6, attention, 2),
      composite("com.microsoft.EmbedLayerNormalization", 1, 9, embed_norm<false>, 3),
      composite("com.microsoft.MultiHeadAttention", 1, 8, multi_head_attention, 3),
      composite("com.microsoft.QAttention", 5, 9, quantized_attention, 2),
      composite("com.microsoft.QEmbedLayerNormalization", 1, 18, embed_norm<true>, 2),
      composite("com.microsoft.SkipLayerNormalization", 3, 5, skip_norm<true>, 4),
      composite("com.microsoft.SkipSimplifiedLayerNormalization", 3, 4, skip_norm<false>, 4),
  };
}

}  // namespace troupe::microsoft
