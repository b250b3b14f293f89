#include "graph/ops/cached_attention.hpp"

#include "graph/kernels/cached_attention.hpp"
#include "graph/kernels/walk.hpp"

namespace troupe {
namespace {

/// The entries of a pile, after checking that all `places` lie within it.
const float* entries_of(const Value& pile, int64_t entry_size, const Tensor& places) {
  if (pile.items().size() != 1) fail("a cache is {}, but must hold one tensor", describe(pile));
  const auto entries = pile.items()[0].tensor().elements<const float>();
  int64_t last = -1;
  for (const int32_t place : places.elements<const int32_t>())
    last = std::max<int64_t>(last, place);
  if ((last + 1) * entry_size > std::ssize(entries)) fail("the cache has no entry {}", last);
  return entries.data();
}

/// A mask or bias, seen as having the shape of `scores`. No rule sees inside its bundle.
template <class T>
Heads<const T> over_scores(const Tensor& tensor, const Shape& scores) {
  if (broadcast(to_dims(tensor.shape()), to_dims(scores)) != to_dims(scores)) {
    fail("{} does not fit attention scores of {}", describe(tensor), to_string(scores));
  }
  Heads<const T> heads{tensor.data<T>()};
  std::ranges::copy(broadcast_strides(tensor.shape(), 4), heads.strides.begin());
  return heads;
}

}  // namespace

void Recall::infer(Inference& in) const {
  in.output() = Type::tensor(DType::float32, std::nullopt);
  in.require_rank(1, 2, 2);
  Dims dims = in.dims(1);
  dims.insert(dims.end(), entry_.begin(), entry_.end());
  in.output().dims = std::move(dims);
}

void Recall::run(const Invocation& call) const {
  const int64_t size = entry_.count();
  const float* entries = entries_of(call.value(0), size, call.in(1));
  const auto* places = call.in(1).data<int32_t>();
  auto* out = call.out().data<float>();
  call.workers.for_ranges(call.in(1).count(), static_cast<double>(size) * 0.4,
                          [&](int64_t first, int64_t last, Scratch&) {
                            for (int64_t i = first; i < last; ++i) {
                              if (places[i] < 0) {
                                std::fill_n(out + i * size, size, 0.0F);
                              } else {
                                std::copy_n(entries + places[i] * size, size, out + i * size);
                              }
                            }
                          });
}

void Bundle::infer(Inference& in) const { in.output() = {Value::Kind::sequence}; }

void Bundle::run(const Invocation& call) const {
  std::vector<Value> items;
  items.reserve(call.inputs.size());
  for (const Value* input : call.inputs) items.push_back(*input);
  call.outputs[0] = Value::sequence(std::move(items));
}

void CachedAttention::infer(Inference& in) const {
  const auto [heads, depth, value_depth] = sizes_;
  const Dim rows = in.dims(query).at(0);
  for (const auto& [input, size] :
       {std::pair{query, depth}, {new_keys, depth}, {new_values, value_depth}}) {
    if (!in.has(input)) continue;
    in.require_float32(input);
    if (differ(product(in.dims(input)), rows * heads * size)) {
      fail("input {} is {}, but must hold {} heads of {} for each row", input + 1,
           describe(in.input(input)), heads, size);
    }
  }
  const Dims dims{rows, heads, 1, value_depth};
  Dims& ordered = in.output().dims.emplace();
  for (const int64_t axis : settings_.output_order)
    ordered.push_back(dims[static_cast<size_t>(axis)]);
}

void CachedAttention::run(const Invocation& call) const {
  const auto [heads, depth, value_depth] = sizes_;
  const auto bundle = call.value(context).items();
  const Tensor& places = bundle.front().tensor();
  const int64_t rows = call.in(query).shape()[0];
  if (places.rank() != 2 || places.shape()[0] != rows) {
    fail("the places are {}, but there are {} rows", describe(places), rows);
  }
  const bool grows = call.has(new_keys);
  CachedAttentionProblem problem{
      .rows = rows,
      .heads = heads,
      .depth = depth,
      .value_depth = value_depth,
      .q = call.in(query).data<float>(),
      .keys = entries_of(call.value(keys), heads * depth, places),
      .values = entries_of(call.value(values), heads * value_depth, places),
      .places = places.data<int32_t>(),
      .positions = places.shape()[1],
      .new_keys = grows ? call.in(new_keys).data<float>() : nullptr,
      .new_values = grows ? call.in(new_values).data<float>() : nullptr,
      .out = call.out().data<float>(),
      .scale = settings_.scale,
      .mask_when = settings_.mask_when,
      .fill = settings_.fill};
  const Shape scores{rows, heads, 1, problem.positions + (grows ? 1 : 0)};
  for (const Value& extra : bundle.subspan(1)) {
    if (extra.tensor().dtype() == DType::boolean) {
      problem.mask = over_scores<uint8_t>(extra.tensor(), scores);
    } else {
      problem.bias = over_scores<float>(extra.tensor(), scores);
    }
  }
  cached_attention(problem, call.workers);
}

}  // namespace troupe
