#include "graph/ops/attention.hpp"

#include "graph/kernels/attention.hpp"
#include "graph/kernels/walk.hpp"

namespace troupe {
namespace {

/// The sizes or strides of an operand, in MatMul's order.
template <class Axes>
Axes in_order(const Axes& axes, const Ints& order) {
  Axes result;
  for (const int64_t axis : order) result.push_back(axes[static_cast<size_t>(axis)]);
  return result;
}

template <class T>
Heads<T> heads_of(const Tensor& tensor, const Shape& strides) {
  Heads<T> heads{tensor.data<T>()};
  std::copy_backward(strides.begin(), strides.end(), heads.strides.end());
  return heads;
}

bool begins_with(const Shape& shape, const Shape& start) {
  return std::equal(start.begin(), start.end(), shape.begin());
}

/// A mask or a bias, if it is given, as it is broadcast over scores of `rank` axes.
template <class T>
Heads<const T> optional_heads(const Invocation& call, size_t input, size_t rank) {
  if (!call.has(input)) return {};
  return heads_of<const T>(call.in(input), broadcast_strides(call.in(input).shape(), rank));
}

}  // namespace

void Attention::infer(Inference& in) const {
  const size_t rank = settings_.output_order.size();
  std::array<Dims, 3> dims;
  for (size_t i = 0; i < 3; ++i) {
    in.require_float32(i);
    in.require_rank(i, rank, rank);
    const Operand& operand = settings_.operands[i];
    dims[i] = in_order(in.dims(i), operand.order);
    if (operand.heads != 0) dims[i][rank - 3] = operand.heads;
  }
  const auto multiply = [&](const Dims& a, const Dims& b) {
    if (differ(a.back(), b[rank - 2]))
      fail("{} x {}, inner sizes differ", to_string(a), to_string(b));
    Dims result = broadcast(Dims(a.begin(), a.end() - 2), Dims(b.begin(), b.end() - 2));
    result.insert(result.end(), {a[rank - 2], b.back()});
    return result;
  };
  Dims scores = multiply(dims[query], dims[key]);
  for (const Input extra : {mask, bias}) {
    if (!in.has(extra)) continue;
    in.require_rank(extra, 0, rank);
    scores = broadcast(scores, in.dims(extra));
  }
  in.output().dims = in_order(multiply(scores, dims[value]), settings_.output_order);
  in.multiply_adds = product(scores) * (dims[query].back() + dims[value].back());
}

void Attention::run(const Invocation& call) const {
  const size_t rank = settings_.output_order.size();
  const auto shape_of = [&](Input i) {
    return in_order(call.in(i).shape(), settings_.operands[i].order);
  };
  const auto operand = [&](Input i) {
    const Operand& seen = settings_.operands[i];
    Shape strides = in_order(broadcast_strides(call.in(i).shape(), rank), seen.order);
    auto heads = heads_of<const float>(call.in(i), strides);
    heads.data += seen.first_head * heads.strides[1];
    if (seen.heads == 1) heads.strides[1] = 0;
    return heads;
  };
  Ints inverse(rank);
  for (size_t i = 0; i < rank; ++i) {
    inverse[static_cast<size_t>(settings_.output_order[i])] = static_cast<int64_t>(i);
  }
  const Shape out = in_order(call.out().shape(), inverse);
  const auto counts = RealTokens::counts(call, real_tokens);
  attention({.batches = rank == 4 ? out[0] : 1,
             .heads = out[rank - 3],
             .queries = out[rank - 2],
             .keys = shape_of(value)[rank - 2],
             .depth = shape_of(query).back(),
             .value_depth = out.back(),
             .q = operand(query),
             .k = operand(key),
             .v = operand(value),
             .out = heads_of<float>(call.out(), in_order(call.out().strides(), inverse)),
             .scale = settings_.scale,
             .mask = optional_heads<uint8_t>(call, mask, rank),
             .mask_when = settings_.mask_when,
             .fill = settings_.fill,
             .bias = optional_heads<float>(call, bias, rank),
             .counts = counts ? counts->data() : nullptr},
            call.workers);
}

void RealTokens::infer(Inference& in) const {
  in.output() = Type::tensor(DType::boolean, std::nullopt);
  const Dims dims =
      broadcast(in.dims(in.has(mask) ? mask : bias), in.dims(in.has(bias) ? bias : mask));
  in.output().dims = Dims{dims.front(), dims.back()};
}

void RealTokens::run(const Invocation& call) const {
  const auto size = [&](size_t axis) {
    const int64_t first = call.has(mask) ? call.in(mask).shape()[axis] : 1;
    return first == 1 && call.has(bias) ? call.in(bias).shape()[axis] : first;
  };
  const int64_t tokens = size(3);
  const AttentionProblem masks{.keys = tokens,
                               .mask = optional_heads<uint8_t>(call, mask, 4),
                               .mask_when = mask_when_,
                               .fill = fill_,
                               .bias = optional_heads<float>(call, bias, 4)};
  const bool fits = !call.has(shares) || begins_with(call.in(shares).shape(), call.out().shape());
  for (int64_t batch = 0; batch < size(0); ++batch) {
    int64_t count = fits ? 1 : tokens;
    for (int64_t row = size(1) * size(2); row-- > 0 && count < tokens;) {
      count = std::max(count, masks.visible_keys(batch, row / size(2), row % size(2)));
    }
    if (call.has(shares) && fits) {
      const int64_t width = call.in(shares).shape().count(2);
      const float* first = call.in(shares).data<float>() + batch * tokens * width;
      for (int64_t at = count * width; at < tokens * width; ++at) {
        if (first[at] != 0) count = at / width + 1;
      }
    }
    bool* const flags = call.out().data<bool>() + batch * tokens;
    std::fill(std::fill_n(flags, count, true), flags + tokens, false);
  }
}

std::optional<Ints> RealTokens::counts(const Invocation& call, size_t input) {
  if (!call.has(input) || !begins_with(call.out().shape(), call.in(input).shape())) return {};
  const auto flags = call.in(input).elements<const bool>();
  if (std::ranges::find(flags, false) == flags.end()) return {};
  const int64_t tokens = call.in(input).shape()[1];
  Ints result;
  for (auto first = flags.begin(); first != flags.end(); first += tokens) {
    result.push_back(std::find(first, first + tokens, false) - first);
  }
  return result;
}

}  // namespace troupe
