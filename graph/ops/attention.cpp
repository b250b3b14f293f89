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
  const auto extra = [&]<class T>(Input i, T) {
    return call.has(i) ? heads_of<const T>(call.in(i), broadcast_strides(call.in(i).shape(), rank))
                       : Heads<const T>{};
  };
  Ints inverse(rank);
  for (size_t i = 0; i < rank; ++i) {
    inverse[static_cast<size_t>(settings_.output_order[i])] = static_cast<int64_t>(i);
  }
  const Shape out = in_order(call.out().shape(), inverse);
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
             .mask = extra(mask, uint8_t{}),
             .mask_when = settings_.mask_when,
             .fill = settings_.fill,
             .bias = extra(bias, float{})},
            call.workers);
}

}  // namespace troupe
