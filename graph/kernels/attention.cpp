#include "graph/kernels/attention.hpp"

#include <numbers>

#include "graph/kernels/gemm.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/block-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// Queries are taken in blocks that do not depend on how the work is shared, as the number of keys
/// that a block sees decides the order of its sums.
constexpr int64_t block_queries = 24;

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

/// Some queries of one head, and how many keys they see.
struct Queries {
  int64_t batch;
  int64_t head;
  int64_t first;
  int64_t count;
  int64_t keys;
};

/// Scales, masks and biases a row of scores, which has room for whole vectors. Returns the largest.
template <bool Masked, bool Biased>
HWY_INLINE Vec adjust_row(const AttentionProblem& p, const uint8_t* flags, const float* bias,
                          int64_t keys, float* scores) {
  const Vec scale = splat(p.scale);
  const Vec fill = splat(p.fill);
  const int64_t flag_stride = p.mask.strides[3];
  const bool mask_when = p.mask_when;
  const bool one_bias = p.bias.strides[3] == 0;
  Vec top = splat(-INFINITY);
  for_vectors(keys, [&](int64_t at, int64_t n) HWY_ATTR {
    Vec score = load(scores + at) * scale;
    if constexpr (Masked) {
      const auto masked = load_flags(flags + at * flag_stride, flag_stride, n, mask_when);
      score = hn::IfThenElse(masked, fill, score);
    }
    if constexpr (Biased) score = score + (one_bias ? splat(*bias) : load(bias + at, n));
    if (n < lanes) score = hn::IfThenElse(first_n(n), score, splat(-INFINITY));
    store(score, scores + at);
    top = hn::Max(top, score);
  });
  return hn::MaxOfLanes(Floats{}, top);
}

/// Turns rows of scores into weights that are yet to be multiplied by `factors`.
HWY_FLATTEN void weigh_scores(const AttentionProblem& p, const Queries& q, float* scores,
                              int64_t stride, float* factors) {
  // All rows go through each step together, so that none waits for its own largest score.
  for (int64_t i = 0; i < q.count; ++i) {
    const uint8_t* flags = p.mask.at(q.batch, q.head, q.first + i);
    const float* bias = p.bias.at(q.batch, q.head, q.first + i);
    const auto adjust = [&]<bool Masked>() HWY_ATTR {
      return bias != nullptr
                 ? adjust_row<Masked, true>(p, flags, bias, q.keys, scores + i * stride)
                 : adjust_row<Masked, false>(p, flags, bias, q.keys, scores + i * stride);
    };
    factors[i] =
        hn::GetLane(flags != nullptr ? adjust.operator()<true>() : adjust.operator()<false>());
  }
  const int64_t keys = q.keys;
  for (int64_t i = 0; i < q.count; ++i, scores += stride) {
    const Vec top = splat(factors[i]);
    const auto weigh = [&](int64_t at) HWY_ATTR {
      return two_to_the((load(scores + at) - top) * splat(std::numbers::log2e_v<float>));
    };
    Vec sum = splat(0);
    int64_t at = 0;
    for (; at + 3 * lanes < keys; at += 4 * lanes) {
      const std::array weights{weigh(at), weigh(at + lanes), weigh(at + 2 * lanes),
                               weigh(at + 3 * lanes)};
#pragma GCC unroll 4
      for (size_t j = 0; j < 4; ++j) store(weights[j], scores + at + j * lanes);
      sum = sum + ((weights[0] + weights[1]) + (weights[2] + weights[3]));
    }
    for (; at < keys; at += lanes) {
      const Vec weight = weigh(at);
      store(weight, scores + at);
      sum = sum + weight;
    }
    factors[i] = keys == 0 ? 0 : 1 / sum_of(sum);
  }
}

void scale_rows(float* row, int64_t stride, int64_t rows, int64_t columns, const float* factors) {
  for (int64_t i = 0; i < rows; ++i, row += stride) {
    const Vec factor = splat(factors[i]);
    for_vectors(columns, [&](int64_t at, int64_t n)
                             HWY_ATTR { store(load(row + at, n) * factor, row + at, n); });
  }
}

/// The most keys that any of these queries sees.
int64_t keys_seen(const AttentionProblem& p, int64_t batch, int64_t head, int64_t first,
                  int64_t last) {
  int64_t keys = 0;
  while (last > first && keys < p.keys) keys = std::max(keys, p.visible_keys(batch, head, --last));
  return keys;
}

/// The queries in [first, last) of one head, where `first` starts a block.
void attend(const AttentionProblem& p, int64_t batch, int64_t head, int64_t first, int64_t last,
            Scratch& scratch) {
  const int64_t end = p.counts != nullptr ? std::clamp(p.counts[batch], first, last) : last;
  for (int64_t row = end; row < last; ++row) {
    std::fill_n(p.out.at(batch, head, row), p.value_depth, 0.0F);
  }
  if (end == first) return;
  const bool rows_differ = p.mask.strides[2] != 0 || p.bias.strides[2] != 0;
  const int64_t packed = rows_differ ? p.keys : p.visible_keys(batch, head, 0);
  const int64_t stride = round_up(packed, 16) | 16;
  const int64_t keys_size = round_up(packed_size(p.depth, packed), 16);
  const int64_t values_size = round_up(packed_size(packed, p.value_depth), 16);
  float* keys = scratch.floats(keys_size + values_size + block_queries * stride);
  float* values = keys + keys_size;
  float* scores = values + values_size;
  pack_matrix({p.k.at(batch, head), p.k.strides[2], p.k.strides[3]}, p.depth, packed, keys);
  pack_matrix({p.v.at(batch, head), p.v.strides[2], p.v.strides[3]}, packed, p.value_depth, values);
  const int64_t panel = panel_width();
  for (int64_t row = first; row < end; row += block_queries) {
    const int64_t rows = std::min(block_queries, end - row);
    const int64_t seen = rows_differ ? keys_seen(p, batch, head, row, row + rows) : packed;
    gemm({rows, std::min(round_up(seen, panel), round_up(packed, lanes)), p.depth,
          p.q.at(batch, head, row), p.q.strides[2], keys, scores, stride});
    std::array<float, block_queries> factors;
    weigh_scores(p, {batch, head, row, rows, seen}, scores, stride, factors.data());
    float* const out = p.out.at(batch, head, row);
    // Where a panel starts depends on how many keys were packed, not on how many are read.
    const int64_t width = seen == packed ? p.value_depth : panel;
    for (int64_t column = 0; column < p.value_depth; column += width) {
      gemm({rows, std::min(width, p.value_depth - column), seen, scores, stride,
            values + column * packed, out + column, p.out.strides[2]});
    }
    scale_rows(out, p.out.strides[2], rows, p.value_depth, factors.data());
  }
}

void attend_all(const AttentionProblem& p, Workers& workers) {
  const int64_t heads = p.batches * p.heads;
  const double head_ns = 1000 + gemm_ns(p.queries, p.keys, p.depth + p.value_depth + 32);
  // Each part packs its keys again, so parts are small only if there are too few heads to go round.
  const int64_t wanted = workers.tiles_for(head_ns * static_cast<double>(heads));
  const int64_t blocks = ceil_div(p.queries, block_queries);
  const int64_t part_blocks = heads >= 2 * workers.count() ? 20 : 2;
  const int64_t parts = std::min(ceil_div(wanted, heads), ceil_div(blocks, part_blocks));
  const auto query = [&](int64_t part) {
    return std::min(Workers::share(blocks, parts, part) * block_queries, p.queries);
  };
  const double part_ns = head_ns / static_cast<double>(parts);
  workers.for_ranges(heads * parts, part_ns, [&](int64_t first, int64_t last, Scratch& scratch) {
    for (int64_t item = first; item < last; ++item) {
      const int64_t head = item / parts;
      attend(p, head / p.heads, head % p.heads, query(item % parts), query(item % parts + 1),
             scratch);
    }
  });
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(attend_all);

int64_t AttentionProblem::visible_keys(int64_t batch, int64_t head, int64_t query) const {
  // No score of a working model makes up for this, so the key's weight is exactly zero.
  constexpr float hidden = -1e9F;
  const uint8_t* flags = mask.at(batch, head, query);
  const float* biases = bias.at(batch, head, query);
  const auto offset = [&](int64_t key) {
    const bool filled = flags != nullptr && (flags[key * mask.strides[3]] != 0) == mask_when;
    return (filled ? fill : 0) + (biases != nullptr ? biases[key * bias.strides[3]] : 0);
  };
  int64_t count = keys;
  while (count > 0 && offset(count - 1) <= hidden) --count;
  // A key is only hidden behind one that stands far above it.
  return count > 0 && offset(count - 1) > hidden / 1000 ? count : keys;
}

void attention(const AttentionProblem& problem, Workers& workers) {
  HWY_DYNAMIC_DISPATCH(attend_all)(problem, workers);
}

}  // namespace troupe
#endif
