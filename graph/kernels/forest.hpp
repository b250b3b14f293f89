// Decision trees, walked without branches and many at a time.
//
// Each feature becomes an integer key that is ordered like it, with NaN at 0. Counted round a
// circle, NaN is next to both infinities, so every kind of comparison, wherever it sends missing
// values, is one test: whether the key lies on an arc.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "graph/kernels/workers.hpp"
#include "memory/tensor.hpp"

namespace troupe {

struct Forest {
  /// Rows are walked in groups of this many, whose keys are interleaved.
  static constexpr uint32_t group = 8;
  /// A key that no number has.
  static constexpr uint64_t unused_key = 1;
  /// The arc of a leaf, which therefore always leads to itself.
  static constexpr uint64_t whole_circle = UINT64_MAX;

  static uint64_t key_of(double x) {
    const auto bits = std::bit_cast<int64_t>(x + 0.0);  // The sum turns -0 into 0.
    return x == x ? static_cast<uint64_t>(bits ^ ((bits >> 63) | INT64_MIN)) : 0;
  }

  struct Node {
    /// Where the arc starts. A leaf keeps here the bits of its weight, or else a `Range`.
    uint64_t start;
    uint64_t length;
    /// The feature's position in `features`, times `group`.
    uint32_t column;
    /// The node for a key on the arc. That for any other key follows it.
    uint32_t next;
  };

  struct Range {
    uint32_t first;
    uint32_t count;
  };

  struct Weight {
    double weight;
    int64_t target;
  };

  struct Tree {
    uint32_t root;
    uint32_t depth;
    /// The one score that all its leaves add to, or -1 if each has a range of `weights`.
    int32_t target;
  };

  enum class Aggregate : uint8_t { sum, average, min, max };

  std::span<const Node> nodes;
  std::span<const Tree> trees;
  std::span<const Weight> weights;
  /// The input columns that any tree reads.
  std::span<const int64_t> features;
  /// What each score starts from.
  std::span<const double> base;
  Aggregate aggregate;
};

/// Scores each row of a float32 or float64 matrix. Rows of `scores` are `stride` apart. Sums are
/// doubles, taken in the trees' order.
void score_rows(const Forest& forest, const Tensor& x, float* scores, int64_t stride,
                Workers& workers);

}  // namespace troupe
