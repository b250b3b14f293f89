#include "graph/kernels/attention.hpp"

#include "graph/kernels/gemm.hpp"
#include "graph/kernels/normalize.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

HWY_INLINE auto load_flags(const uint8_t* flags, int64_t stride, int64_t n, bool wanted) {
  const hn::RebindToSigned<Floats> ints;
  std::array<uint8_t, lanes> part{};
  if (stride == 0 || n < lanes) {
    for (int64_t i = 0; i < std::min(n, lanes); ++i) part.data()[i] = flags[i * stride];
    flags = part.data();
  }
  const auto wide = hn::PromoteTo(ints, hn::LoadU(hn::Rebind<uint8_t, Floats>{}, flags));
  const auto clear = hn::RebindMask(Floats{}, wide == hn::Zero(ints));
  return wanted ? hn::Not(clear) : clear;
}

/// Scales, masks and biases rows of scores, which are padded to whole vectors.
void adjust_scores(const AttentionProblem& p, int64_t batch, int64_t head, int64_t first,
                   int64_t rows, float* scores, int64_t stride) {
  const int64_t keys = p.keys;
  const Vec scale = splat(p.scale);
  for (int64_t row = first; row < first + rows; ++row, scores += stride) {
    const uint8_t* flags = p.mask.at(batch, head, row);
    const float* bias = p.bias.at(batch, head, row);
    const int64_t flag_stride = p.mask.strides[3];
    const bool one_bias = p.bias.strides[3] == 0;
    for (int64_t at = 0; at < keys; at += lanes) {
      Vec score = load(scores + at) * scale;
      if (flags != nullptr) {
        const auto masked =
            load_flags(flags + at * flag_stride, flag_stride, keys - at, p.mask_when);
        score = hn::IfThenElse(masked, splat(p.fill), score);
      }
      if (bias != nullptr) score = score + (one_bias ? splat(*bias) : load(bias + at, keys - at));
      store(score, scores + at);
    }
  }
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(adjust_scores);

namespace {

/// The queries in [first, last) of one head.
void attend(const AttentionProblem& p, int64_t batch, int64_t head, int64_t first, int64_t last,
            Scratch& scratch) {
  constexpr int64_t rows_at_once = 24;
  const int64_t stride = round_up(p.keys, 16);
  const int64_t keys_size = round_up(packed_size(p.depth, p.keys), 16);
  const int64_t values_size = round_up(packed_size(p.keys, p.value_depth), 16);
  float* keys = scratch.floats(keys_size + values_size + rows_at_once * stride);
  float* values = keys + keys_size;
  float* scores = values + values_size;
  pack_matrix({p.k.at(batch, head), p.k.strides[2], p.k.strides[3]}, p.depth, p.keys, keys);
  pack_matrix({p.v.at(batch, head), p.v.strides[2], p.v.strides[3]}, p.keys, p.value_depth, values);
  for (int64_t row = first; row < last; row += rows_at_once) {
    const int64_t rows = std::min(rows_at_once, last - row);
    gemm({rows, packed_size(1, p.keys), p.depth, p.q.at(batch, head, row), p.q.strides[2], keys,
          scores, stride});
    HWY_DYNAMIC_DISPATCH(adjust_scores)(p, batch, head, row, rows, scores, stride);
    softmax_rows(scores, scores, rows, p.keys, stride, false);
    gemm({rows, p.value_depth, p.keys, scores, stride, values, p.out.at(batch, head, row),
          p.out.strides[2]});
  }
}

}  // namespace

void attention(const AttentionProblem& p, Workers& workers) {
  const int64_t heads = p.batches * p.heads;
  const double head_ns = 1000 + gemm_ns(p.queries, p.keys, p.depth + p.value_depth + 32);
  // A head is split only if there are too few to go round, as each part packs its keys again.
  const int64_t wanted = workers.tiles_for(head_ns * static_cast<double>(heads));
  const int64_t parts = std::min(ceil_div(wanted, heads), ceil_div(p.queries, 48));
  const double part_ns = head_ns / static_cast<double>(parts);
  workers.for_ranges(heads * parts, part_ns, [&](int64_t first, int64_t last, Scratch& scratch) {
    for (int64_t item = first; item < last; ++item) {
      const int64_t head = item / parts;
      const int64_t part = item % parts;
      attend(p, head / p.heads, head % p.heads, Workers::share(p.queries, parts, part),
             Workers::share(p.queries, parts, part + 1), scratch);
    }
  });
}

}  // namespace troupe
#endif
