// The order of a product's sums, which every kernel of `gemm` keeps to so that all give one result.
#pragma once

#include "graph/kernels/gemm.hpp"
#include "memory/check.hpp"

namespace troupe {

/// Part of the sum over k. Its products are added one after another, and then the earlier slices.
struct Slice {
  /// A slice of both operands stays in the L2 cache.
  static constexpr int64_t max_depth = 512;

  int64_t k;
  int64_t depth;

  [[nodiscard]] bool is_last(const Gemm& g) const { return k + depth == g.k; }

  /// What is done to this slice's sums for the output at `offset`, in `column`.
  [[nodiscard]] Finish finish(const Gemm& g, int64_t offset, int64_t column) const {
    Finish finish = is_last(g) ? g.finish.from(offset, column)
                               : Finish{g.finish.bias, g.finish.residual}.from(offset, column);
    if (k != 0) {
      finish.bias = nullptr;
      finish.residual = g.c + offset;
    }
    return finish;
  }
};

class Slices {
 public:
  explicit Slices(int64_t k)
      : k_(k),
        count_(std::max<int64_t>(ceil_div(k, Slice::max_depth), 1)),
        depth_(count_ == 1 ? k : round_up(ceil_div(k, count_), 64)) {}

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] Slice operator[](int64_t index) const {
    return {index * depth_, std::min(depth_, k_ - index * depth_)};
  }

 private:
  int64_t k_;
  int64_t count_;
  int64_t depth_;
};

}  // namespace troupe
