#include "graph/kernels/gemm.hpp"

#include <utility>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/vector_code.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

// The sums for this many rows of a panel fill three quarters of the registers.
constexpr int64_t block_rows = 6;
// Longer sums are taken in slices, so that a slice of both operands stays in the L2 cache.
constexpr int64_t max_depth = 512;
// Up to this many rows wait on memory, which is fastest when it is read from start to end.
constexpr int64_t few_rows = 4;
// From this many rows on, 16-bit weights are widened once, rather than by each block of rows.
constexpr int64_t many_rows = 48;

/// A few rows times one slice of one panel.
struct Block {
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t depth;
  float* c;
  int64_t c_stride;
  int64_t columns;
  Finish finish;
  bool first_slice;
  bool last_slice;
  /// Memory to pull into the cache meanwhile: from byte `fetch`, and `fetch_step` for each k.
  const float* next;
  int64_t fetch;
  int64_t fetch_step;
};

template <DType Type, int64_t Rows, int64_t Vectors>
void multiply(const Block& block) {
  constexpr bool narrow = Type != DType::float32;
  constexpr int64_t row_words = Vectors * lanes / (narrow ? 2 : 1);
  Vec sums[Rows][Vectors];
  const float* a[Rows];
#pragma GCC unroll 8
  for (int64_t r = 0; r < Rows; ++r) {
    a[r] = block.a + r * block.a_stride;
#pragma GCC unroll 4
    for (int64_t v = 0; v < Vectors; ++v) {
      sums[r][v] = splat(0);
      prefetch<1>(block.c + r * block.c_stride + v * lanes);
    }
  }

  const float* b = block.b;
  const float* const next = block.next;
  int64_t fetch = block.fetch;
  const int64_t fetch_step = block.fetch_step;
  const int64_t depth = block.depth;
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k, b += row_words, fetch += fetch_step) {
    prefetch<2>(next, fetch);
    if constexpr (Vectors * lanes > 32) prefetch<2>(next, fetch + 64);
    Vec row[Vectors];
#pragma GCC unroll 4
    for (int64_t v = 0; v < Vectors; ++v) {
      row[v] = load_packed<Type>(b, v);
      if (v * 16 < row_words) prefetch<1>(b + v * 16, Rows <= few_rows ? 4096 : 1024);
    }
#pragma GCC unroll 8
    for (int64_t r = 0; r < Rows; ++r) {
      const Vec factor = splat(a[r][k]);
#pragma GCC unroll 4
      for (int64_t v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(factor, row[v], sums[r][v]);
    }
  }

  // Local copies, as the stores below could otherwise alias them.
  const Finish finish = block.finish;
  float* const c = block.c;
  const int64_t c_stride = block.c_stride;
  const bool first_slice = block.first_slice;
  const bool last_slice = block.last_slice;
  const int64_t columns = block.columns;
#pragma GCC unroll 8
  for (int64_t r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int64_t v = 0; v < Vectors; ++v) {
      const int64_t at = r * c_stride + v * lanes;
      const int64_t n = narrow || v == Vectors - 1 ? columns - v * lanes : lanes;
      if (narrow && n <= 0) break;
      const Vec sum = first_slice ? add_terms(finish, sums[r][v], at, v * lanes, n)
                                  : sums[r][v] + load(c + at, n);
      store(last_slice ? clamp(finish, sum) : sum, c + at, n);
    }
  }
}

using Kernels = std::array<void (*)(const Block&), block_rows>;

// NOLINTBEGIN(modernize-avoid-c-style-cast): it takes the enum argument for a cast.
template <DType Type, int64_t Vectors>
constexpr Kernels by_rows{&multiply<Type, 1, Vectors>, &multiply<Type, 2, Vectors>,
                          &multiply<Type, 3, Vectors>, &multiply<Type, 4, Vectors>,
                          &multiply<Type, 5, Vectors>, &multiply<Type, 6, Vectors>};
// NOLINTEND(modernize-avoid-c-style-cast)

const Kernels& kernels_for(DType type, int64_t vectors) {
  static constexpr auto wide = []<int64_t... V>(std::integer_sequence<int64_t, V...>) {
    return std::array{by_rows<DType::float32, V + 1>...};
  }(std::make_integer_sequence<int64_t, panel_vectors>{});
  if (type == DType::bfloat16) return by_rows<DType::bfloat16, panel_vectors>;
  if (type == DType::float16) return by_rows<DType::float16, panel_vectors>;
  return wide[static_cast<size_t>(vectors - 1)];
}

/// Row `k` of the panel that starts at `column`.
const float* panel_row(const Gemm& g, int64_t column, int64_t k) {
  if (g.b_type != DType::float32) return g.packed_b + (column * g.k + k * panel) / 2;
  return g.packed_b + column * g.k + k * round_up(std::min(panel, g.n - column), lanes);
}

template <DType Type>
void widen(const float* narrow, int64_t depth, int64_t vectors, float* wide) {
  for (int64_t k = 0; k < depth; ++k, narrow += panel / 2) {
#pragma GCC unroll 4
    for (int64_t v = 0; v < panel_vectors; ++v) {
      if (v < vectors) store(load_packed<Type>(narrow, v), wide + (k * vectors + v) * lanes);
    }
  }
}

/// One slice of one panel, for all rows. Each block of rows fetches its share of `next`.
void multiply_panel(const Gemm& g, int64_t column, int64_t k, int64_t depth, const float* next) {
  const int64_t columns = std::min(panel, g.n - column);
  const int64_t vectors = ceil_div(columns, lanes);
  const bool widened = g.b_type != DType::float32 && g.m >= many_rows;
  const Kernels& kernels = kernels_for(widened ? DType::float32 : g.b_type, vectors);
  const int64_t row_bytes = panel * (g.b_type == DType::float32 ? 4 : 2);
  const int64_t blocks = ceil_div(g.m, block_rows);
  const int64_t short_rows = g.m / blocks;
  const int64_t long_blocks = g.m % blocks;
  Block block{.a_stride = g.a_stride,
              .b = panel_row(g, column, k),
              .depth = depth,
              .c_stride = g.c_stride,
              .columns = columns,
              .first_slice = k == 0,
              .last_slice = k + depth == g.k};
  HWY_ALIGN float wide[max_depth * panel];
  if (widened) {
    (g.b_type == DType::float16 ? widen<DType::float16> : widen<DType::bfloat16>)(block.b, depth,
                                                                                  vectors, wide);
    block.b = wide;
  }
  block.next = next != nullptr ? next : block.b;
  if (next != nullptr) block.fetch_step = std::min<int64_t>(ceil_div(row_bytes, blocks), 128);
  for (int64_t row = 0, index = 0; index < blocks; ++index) {
    const int64_t rows = short_rows + (index < long_blocks ? 1 : 0);
    block.a = g.a + row * g.a_stride + k;
    block.c = g.c + row * g.c_stride + column;
    block.finish = g.finish.from(row * g.c_stride + column, column);
    kernels[static_cast<size_t>(rows - 1)](block);
    if (block.last_slice && g.finish.activation != nullptr) {
      g.finish.activation->apply(block.c, rows, columns, g.c_stride);
    }
    block.fetch += block.fetch_step * depth;
    row += rows;
  }
}

void multiply_all(const Gemm& g) {
  if (g.m == 0) return;
  const int64_t slices = std::max<int64_t>(ceil_div(g.k, max_depth), 1);
  const int64_t slice_depth = round_up(ceil_div(g.k, slices), 16);
  if (g.m <= few_rows && g.k > 0) {
    for (int64_t column = 0; column < g.n; column += panel) {
      for (int64_t k = 0; k < g.k; k += slice_depth) {
        multiply_panel(g, column, k, std::min(slice_depth, g.k - k), nullptr);
      }
    }
    return;
  }
  for (int64_t slice = 0, k = 0; slice < slices; ++slice, k += slice_depth) {
    const int64_t depth = std::min(slice_depth, g.k - k);
    for (int64_t column = 0; column < g.n; column += panel) {
      const float* next = g.upcoming;
      if (column + panel < g.n) {
        next = panel_row(g, column + panel, k);
      } else if (slice + 1 < slices) {
        next = panel_row(g, 0, k + depth);
      }
      multiply_panel(g, column, k, depth, next);
    }
  }
}

void pack_panels(const Matrix& b, int64_t k, int64_t n, float* packed) {
  for (int64_t column = 0; column < n; column += panel, packed += panel * k) {
    const int64_t columns = std::min(panel, n - column);
    const int64_t width = round_up(columns, lanes);
    const float* from = b.data + column * b.column_stride;
    if (b.column_stride == 1) {
      for (int64_t row = 0; row < k; ++row) {
        for (int64_t j = 0; j < columns; j += lanes) {
          store(load(from + row * b.row_stride + j, columns - j), packed + row * width + j);
        }
      }
      continue;
    }
    for (int64_t row = 0; width != columns && row < k; ++row) {
      store(splat(0), packed + (row + 1) * width - lanes);
    }
    if (b.row_stride == 1) {
      transpose_floats(from, b.column_stride, packed, width, k, columns);
      continue;
    }
    for (int64_t row = 0; row < k; ++row) {
      transpose_floats(from + row * b.row_stride, b.column_stride, packed + row * width, 0, 1,
                       columns);
    }
  }
}

void multiply_vector(const float* a, const float* b, float* c, int64_t m, int64_t k) {
  for (int64_t row = 0; row < m; ++row, a += k) {
    Vec even = splat(0);
    Vec odd = splat(0);
    int64_t at = 0;
    for (; at + 2 * lanes <= k; at += 2 * lanes) {
      even = hn::MulAdd(load(a + at), load(b + at), even);
      odd = hn::MulAdd(load(a + at + lanes), load(b + at + lanes), odd);
    }
    for (; at < k; at += lanes) even = hn::MulAdd(load(a + at, k - at), load(b + at, k - at), even);
    c[row] = sum_of(even + odd);
  }
}

std::pair<int64_t, int64_t> widths() { return {lanes, panel}; }

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(multiply_all);
HWY_EXPORT(multiply_vector);
HWY_EXPORT(pack_panels);
HWY_EXPORT(widths);

int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(widths)().second; }

int64_t packed_size(int64_t k, int64_t n) {
  return k * round_up(n, HWY_DYNAMIC_DISPATCH(widths)().first);
}

void pack_matrix(const Matrix& b, int64_t k, int64_t n, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_panels)(b, k, n, packed);
}

double gemm_ns(int64_t m, int64_t n, int64_t k) {
  // With few rows, reading the weights is what takes the time.
  return static_cast<double>(m + 4) * static_cast<double>(round_up(n, 16)) *
         static_cast<double>(k + 8) * 0.02;
}

Gemm Gemm::part(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
  Gemm g = *this;
  g.m = rows;
  g.n = columns;
  g.a += row * a_stride;
  const int64_t per_word = b_type == DType::float32 ? 1 : 2;
  g.packed_b += column * k / per_word;
  g.c += row * c_stride + column;
  g.finish = finish.from(row * c_stride + column, column);
  g.upcoming = column + columns < n ? g.packed_b + columns * k / per_word : packed_b;
  return g;
}

GemmTiles::GemmTiles(int64_t m, int64_t n, int64_t max_rows, int64_t max_panels, int64_t wanted)
    : m_(m), n_(n), row_parts_(ceil_div(m, max_rows)) {
  const int64_t panels = ceil_div(n, panel_width());
  column_parts_ = max_panels == 0 ? 1 : ceil_div(panels, max_panels);
  // Workers that split the rows each read all of b, and those that split the columns all of a.
  const int64_t most_row_parts = ceil_div(m, 12);
  if (m > n) {
    row_parts_ = std::max(row_parts_, std::min(ceil_div(wanted, column_parts_), most_row_parts));
  }
  if (count() < wanted) column_parts_ = std::min(ceil_div(wanted, row_parts_), panels);
  while (panels % column_parts_ != 0 && panels < 4 * column_parts_) ++column_parts_;
}

GemmTiles::Tile GemmTiles::operator[](int64_t index) const {
  const int64_t width = panel_width();
  const auto row = [&](int64_t part) {
    return std::min(Workers::share(ceil_div(m_, 6), row_parts_, part) * 6, m_);
  };
  const auto column = [&](int64_t part) {
    return std::min(Workers::share(ceil_div(n_, width), column_parts_, part) * width, n_);
  };
  const int64_t i = index / column_parts_;
  const int64_t j = index % column_parts_;
  return {row(i), row(i + 1) - row(i), column(j), column(j + 1) - column(j)};
}

void gemv(const float* a, const float* b, float* c, int64_t m, int64_t k) {
  HWY_DYNAMIC_DISPATCH(multiply_vector)(a, b, c, m, k);
}

void gemm(const Gemm& product) { HWY_DYNAMIC_DISPATCH(multiply_all)(product); }

void gemm(const Gemm& product, Workers& workers) {
  const double ns = gemm_ns(product.m, product.n, product.k);
  if (ns < Workers::shared_ns) return gemm(product);
  const int64_t max_panels = product.k > 512 ? 384 / panel_width() : 0;
  const GemmTiles tiles(product.m, product.n, 192, max_panels, workers.tiles_for(ns));
  workers.parallel_for(tiles.count(), ns, [&](int64_t index, Scratch&) {
    const auto tile = tiles[index];
    gemm(product.part(tile.row, tile.rows, tile.column, tile.columns));
  });
}

}  // namespace troupe
#endif
