#include "graph/kernels/forest.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "memory/check.hpp"

namespace troupe {
namespace {

constexpr size_t group = Forest::group;
/// Rows that go through a tree while it is in the nearest cache.
constexpr size_t block_rows = 64;
/// Steps that are taken before looking whether every walk has ended.
constexpr uint32_t blind_steps = 8;

using Cursors = std::array<size_t, group>;

/// Moves each cursor down to a leaf. Cursor `i` reads the keys of row `i * RowStep`.
template <size_t RowStep, size_t Count>
[[gnu::always_inline]] inline void walk(const Forest::Node* nodes, const uint64_t* keys,
                                        uint32_t depth, std::array<size_t, Count>& at) {
  [&]<size_t... I>(std::index_sequence<I...>) {
    const auto step = [&](size_t& cursor, size_t row) {
      const Forest::Node& node = nodes[cursor];
      cursor = size_t{node.next} + (keys[node.column + row] - node.start > node.length ? 1 : 0);
    };
    for (uint32_t level = 0; level < depth; ++level) {
      if (level >= blind_steps && (nodes[at[I]].length & ...) == Forest::whole_circle) break;
      (step(at[I], I * RowStep), ...);
    }
  }(std::make_index_sequence<Count>{});
}

bool is_summed(const Forest& forest) { return forest.aggregate <= Forest::Aggregate::average; }

/// Adds a leaf to a row's totals, which are `stride` apart.
void add_leaf(const Forest& forest, const Forest::Tree& tree, size_t leaf, double* totals,
              int64_t stride) {
  const uint64_t payload = forest.nodes[leaf].start;
  if (tree.target >= 0) {
    totals[tree.target * stride] += std::bit_cast<double>(payload);
    return;
  }
  const auto range = std::bit_cast<Forest::Range>(payload);
  for (const auto& [weight, target] : forest.weights.subspan(range.first, range.count)) {
    double& total = totals[target * stride];
    if (is_summed(forest)) {
      total += weight;
    } else {
      total = forest.aggregate == Forest::Aggregate::min ? std::fmin(total, weight)
                                                         : std::fmax(total, weight);
    }
  }
}

/// Up to `block_rows` rows, with their keys and their totals in a worker's scratch memory.
class Block {
 public:
  Block(const Forest& forest, size_t rows, Scratch& scratch)
      : forest_(forest),
        rows_(rows),
        padded_(round_up(rows, group)),
        columns_(std::max<size_t>(forest.features.size(), 1)) {
    const size_t totals = padded_ * forest.base.size();
    keys_ = reinterpret_cast<uint64_t*>(
        scratch.floats(static_cast<int64_t>(2 * (padded_ * columns_ + totals))));
    totals_ = reinterpret_cast<double*>(keys_ + padded_ * columns_);
    std::fill_n(totals_, totals, is_summed(forest) ? 0.0 : double{NAN});
  }

  template <class T>
  void read(const T* x, int64_t stride) {
    // The rows that pad the last group repeat the last real one.
    for (size_t row = 0; row < std::max(rows_, grouped()); ++row) {
      const T* features = x + static_cast<int64_t>(std::min(row, rows_ - 1)) * stride;
      uint64_t* keys = keys_of(row);
      *keys = 0;  // Leaves read the first column, even where there are no features.
      for (const int64_t feature : forest_.features) {
        *keys = Forest::key_of(features[feature]);
        keys += group;
      }
    }
  }

  void score() const {
    for (const Forest::Tree& tree : forest_.trees) {
      for (size_t row = 0; row < grouped(); row += group) score_group(tree, row);
    }
    for (size_t row = grouped(); row < rows_; ++row) score_alone(row);
  }

  void write(float* scores, int64_t stride) const {
    const bool average = forest_.aggregate == Forest::Aggregate::average && !forest_.trees.empty();
    const double divisor = average ? static_cast<double>(forest_.trees.size()) : 1;
    for (size_t row = 0; row < rows_; ++row, scores += stride) {
      for (size_t target = 0; target < forest_.base.size(); ++target) {
        double total = totals_[target * padded_ + row];
        if (!is_summed(forest_) && std::isnan(total)) total = 0;
        scores[target] = static_cast<float>(total / divisor + forest_.base[target]);
      }
    }
  }

 private:
  /// The rows that go in groups, which are padded if they are over half full.
  [[nodiscard]] size_t grouped() const { return (rows_ + group / 2 - 1) / group * group; }

  [[nodiscard]] uint64_t* keys_of(size_t row) const {
    return keys_ + row / group * group * columns_ + row % group;
  }

  void score_group(const Forest::Tree& tree, size_t row) const {
    const Forest::Node* nodes = forest_.nodes.data();
    Cursors at;
    at.fill(tree.root);
    walk<1>(nodes, keys_ + row * columns_, tree.depth, at);
    if (tree.target >= 0) {
      double* totals = totals_ + static_cast<size_t>(tree.target) * padded_ + row;
#pragma GCC unroll 8
      for (size_t i = 0; i < group; ++i) totals[i] += std::bit_cast<double>(nodes[at[i]].start);
      return;
    }
    const Cursors leaves = at;  // Indexing `at` by a variable would keep it out of registers.
    for (size_t i = 0; i < group; ++i) {
      add_leaf(forest_, tree, leaves[i], totals_ + row + i, static_cast<int64_t>(padded_));
    }
  }

  /// One row goes through a group of trees at a time.
  void score_alone(size_t row) const {
    const Forest::Node* nodes = forest_.nodes.data();
    const uint64_t* keys = keys_of(row);
    const auto stride = static_cast<int64_t>(padded_);
    auto trees = forest_.trees;
    for (; trees.size() >= group; trees = trees.subspan(group)) {
      Cursors at;
      uint32_t depth = 0;
      int32_t targets = 0;
#pragma GCC unroll 8
      for (size_t i = 0; i < group; ++i) {
        at[i] = trees[i].root;
        depth = std::max(depth, trees[i].depth);
        targets |= trees[i].target;
      }
      walk<0>(nodes, keys, depth, at);
      if (targets == 0) {
        double total = totals_[row];
#pragma GCC unroll 8
        for (const size_t leaf : at) total += std::bit_cast<double>(nodes[leaf].start);
        totals_[row] = total;
        continue;
      }
      const Cursors leaves = at;
      for (size_t i = 0; i < group; ++i)
        add_leaf(forest_, trees[i], leaves[i], totals_ + row, stride);
    }
    for (const Forest::Tree& tree : trees) {
      std::array<size_t, 1> at{tree.root};
      walk<0>(nodes, keys, tree.depth, at);
      add_leaf(forest_, tree, at[0], totals_ + row, stride);
    }
  }

  const Forest& forest_;
  size_t rows_;
  size_t padded_;
  size_t columns_;
  uint64_t* keys_;
  double* totals_;
};

}  // namespace

void score_rows(const Forest& forest, const Tensor& x, float* scores, int64_t stride,
                Workers& workers) {
  const int64_t rows = x.shape()[0];
  const int64_t width = x.shape()[1];
  const auto group_ns =
      static_cast<double>(group * (5 * forest.trees.size() + forest.features.size() + 5));
  const auto score_groups = [&](int64_t first, int64_t last, Scratch& scratch) {
    const int64_t end = std::min(rows, last * int64_t{group});
    for (int64_t row = first * int64_t{group}; row < end; row += int64_t{block_rows}) {
      Block block(forest, std::min(block_rows, static_cast<size_t>(end - row)), scratch);
      if (x.dtype() == DType::float64) {
        block.read(x.data<double>() + row * width, width);
      } else {
        block.read(x.data<float>() + row * width, width);
      }
      block.score();
      block.write(scores + row * stride, stride);
    }
  };
  workers.for_ranges(ceil_div(rows, group), group_ns, score_groups);
}

}  // namespace troupe
