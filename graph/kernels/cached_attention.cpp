#include "graph/kernels/cached_attention.hpp"

#include "graph/kernels/normalize.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/cached_attention.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// An entry that a row attends to.
struct Seen {
  const float* keys;
  const float* values;
  int64_t position;
};

HWY_INLINE float dot(const float* a, const float* b, int64_t n) {
  Vec sum = splat(0);
  int64_t at = 0;
  for (; at + lanes <= n; at += lanes) sum = hn::MulAdd(load(a + at), load(b + at), sum);
  if (at < n) sum = hn::MulAdd(load(a + at, n - at), load(b + at, n - at), sum);
  return sum_of(sum);
}

HWY_INLINE void fetch(const float* first, int64_t count) {
  for (int64_t at = 0; at < count; at += 16) prefetch<2>(first + at);
}

/// The weighted sum of `Vectors` vectors from `offset` in each entry. The last has `ragged` lanes.
template <int64_t Vectors>
HWY_INLINE void mix(std::span<const Seen> seen, const float* weights, int64_t offset,
                    int64_t ragged, float* out) {
  const auto width = [&](int64_t v) { return v == Vectors - 1 ? ragged : lanes; };
  Vec sums[Vectors];
  for (Vec& sum : sums) sum = splat(0);
  for (const Seen& entry : seen) {
    const Vec weight = splat(*weights++);
    for (int64_t v = 0; v < Vectors; ++v) {
      sums[v] = hn::MulAdd(weight, load(entry.values + offset + v * lanes, width(v)), sums[v]);
    }
  }
  for (int64_t v = 0; v < Vectors; ++v) store(sums[v], out + offset + v * lanes, width(v));
}

void adjust(const CachedAttentionProblem& p, int64_t row, int64_t head, std::span<const Seen> seen,
            float* scores) {
  const uint8_t* flags = p.mask.at(row, head);
  const float* bias = p.bias.at(row, head);
  for (const Seen& entry : seen) {
    float score = *scores * p.scale;
    if (flags != nullptr && (flags[entry.position * p.mask.strides[3]] != 0) == p.mask_when) {
      score = p.fill;
    }
    *scores++ = bias != nullptr ? score + bias[entry.position * p.bias.strides[3]] : score;
  }
}

/// Heads [first, first + heads) of one row.
void attend_row(const CachedAttentionProblem& p, int64_t row, int64_t first, int64_t heads,
                Scratch& scratch) {
  const int64_t stride = round_up(p.positions + 1, 16);
  float* scores = scratch.floats(stride * (heads + int64_t{sizeof(Seen) / sizeof(float)}));
  auto* list = reinterpret_cast<Seen*>(scores + stride * heads);
  int64_t count = 0;
  const auto see = [&](const float* keys, const float* values, int64_t entry, int64_t position) {
    const int64_t head = entry * p.heads + first;
    list[count++] = {keys + head * p.depth, values + head * p.value_depth, position};
  };
  for (int64_t position = 0; position < p.positions; ++position) {
    const int64_t entry = p.places[row * p.positions + position];
    if (entry >= 0) see(p.keys, p.values, entry, position);
  }
  if (p.new_keys != nullptr) see(p.new_keys, p.new_values, row, p.positions);
  const std::span<const Seen> seen(list, static_cast<size_t>(count));

  const int64_t depth = p.depth;
  const float* q = p.q + (row * p.heads + first) * depth;
  for (int64_t i = 0; i < count; ++i) {
    const float* ahead = list[std::min(i + 2, count - 1)].keys;
    for (int64_t h = 0; h < heads; ++h) {
      fetch(ahead + h * depth, depth);
      fetch(list[i].values + h * p.value_depth, p.value_depth);
      scores[h * stride + i] = dot(q + h * depth, list[i].keys + h * depth, depth);
    }
  }
  for (int64_t h = 0; h < heads; ++h) adjust(p, row, first + h, seen, scores + h * stride);
  softmax_rows(scores, scores, heads, count, stride, false);

  float* out = p.out + (row * p.heads + first) * p.value_depth;
  for (int64_t h = 0; h < heads; ++h, scores += stride) {
    const int64_t end = (h + 1) * p.value_depth;
    int64_t at = h * p.value_depth;
    for (; at + 4 * lanes <= end; at += 4 * lanes) mix<4>(seen, scores, at, lanes, out);
    for (; at < end; at += lanes) mix<1>(seen, scores, at, end - at, out);
  }
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(attend_row);

void cached_attention(const CachedAttentionProblem& p, Workers& workers) {
  // Weights have pushed the cache out to memory since the last step, so reading it sets the pace.
  const double row_ns =
      static_cast<double>((p.positions + 4) * p.heads * (p.depth + p.value_depth)) * 0.4;
  // Beams share most entries, so rows that are neighbours stay together and heads are split first.
  const int64_t wanted = workers.tiles_for(row_ns * static_cast<double>(p.rows));
  const int64_t parts =
      p.rows >= 4 * workers.count() ? 1 : std::min({wanted, workers.count(), p.heads});
  workers.for_ranges(parts * p.rows, row_ns / static_cast<double>(parts),
                     [&](int64_t first, int64_t last, Scratch& scratch) {
                       for (int64_t item = first; item < last; ++item) {
                         const int64_t head = Workers::share(p.heads, parts, item / p.rows);
                         const int64_t heads =
                             Workers::share(p.heads, parts, item / p.rows + 1) - head;
                         HWY_DYNAMIC_DISPATCH(attend_row)(p, item % p.rows, head, heads, scratch);
                       }
                     });
}

}  // namespace troupe
#endif
