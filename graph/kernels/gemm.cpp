#include "graph/kernels/gemm.hpp"

#include <boost/container/small_vector.hpp>
#include <utility>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/gemm_slices.hpp"
#include "graph/kernels/gemm_sparse.hpp"
#include "graph/kernels/vector_code.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/gemm_block-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

// From this many rows on, 16-bit weights are widened once, rather than by each block of rows.
constexpr int64_t many_rows = 48;

/// Calls `visit(first, rows)` for each run of rows that is computed.
template <class Visit>
HWY_INLINE void for_runs(const Gemm& g, const Visit& visit) {
  if (g.runs.empty()) return visit(0, g.m);
  for (const auto [first, rows] : g.runs) visit(first, rows);
}

/// Cuts `m` rows into blocks that differ by at most one row, and calls `visit(rows, count)` for the
/// blocks of each height.
template <class Visit>
HWY_INLINE void for_heights(int64_t m, const Visit& visit) {
  const int64_t count = ceil_div(m, block_rows);
  // Most often the height is known without a division.
  const int64_t rows = count >= block_rows ? block_rows - 1 : (m - 1) / count;
  const int64_t taller = m - rows * count;
  visit(rows + 1, taller);
  if (taller != count) visit(rows, count - taller);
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

template <bool Alone>
Kernel kernel_for(DType type, int64_t rows, int64_t vectors) {
  if (type == DType::float32) return kernel_of<DType::float32, Alone>(rows, vectors);
  if (type == DType::bfloat16) return kernel_of<DType::bfloat16, Alone>(rows, vectors);
  return kernel_of<DType::float16, Alone>(rows, vectors);
}

/// Runs a kernel on a panel that ends within a vector, in a buffer where whole vectors have room.
HWY_NOINLINE void multiply_ragged(Kernel kernel, Blocks& given, int64_t rows, int64_t count,
                                  int64_t columns) {
  HWY_ALIGN float bias[panel]{};
  HWY_ALIGN float room[block_rows * panel]{};
  const int64_t stride = given.c_stride;
  if (given.finish.bias != nullptr) std::copy_n(given.finish.bias, columns, bias);
  for (; count > 0; --count, given.c += rows * stride) {
    Blocks block = given;
    block.c = room;
    block.c_stride = panel;
    block.finish.bias = bias;
    if (given.finish.residual != nullptr) {
      copy_rows(given.finish.residual, stride, room, panel, rows, columns);
      block.finish.residual = room;
      given.finish.residual += rows * stride;
    }
    kernel(block, 1);
    copy_rows(room, panel, given.c, stride, rows, columns);
    given.a = block.a;
  }
}

/// One slice of a panel, or of those that one block takes, for all rows. Each block of rows fetches
/// its share of `next`.
HWY_FLATTEN void multiply_panel(const Gemm& g, int64_t column, int64_t columns, const Slice& slice,
                                const float* next) {
  const int64_t vectors = ceil_div(columns, lanes);
  Blocks blocks{.a_stride = g.a_stride,
                .b = panel_row(g, column, slice.k),
                .b_stride = g.k * (g.b_type == DType::float32 ? panel : panel / 2),
                .depth = slice.depth,
                .c_stride = g.c_stride};
  DType type = g.b_type;
  blocks.fetch = reinterpret_cast<uintptr_t>(next != nullptr ? next : blocks.b);
  if (next != nullptr) {
    const int64_t turn_bytes = unrolled * panel * (type == DType::float32 ? 4 : 2);
    blocks.fetch_step = ceil_div(turn_bytes, ceil_div(g.m, block_rows));
  }
  HWY_ALIGN float wide[Slice::max_depth * panel];
  if (type != DType::float32 && (g.m >= many_rows || vectors < panel_vectors)) {
    (type == DType::float16 ? widen<DType::float16> : widen<DType::bfloat16>)(blocks.b, slice.depth,
                                                                              vectors, wide);
    blocks.b = wide;
    type = DType::float32;
  }
  for_runs(g, [&](int64_t first, int64_t m) {
    const int64_t offset = first * g.c_stride + column;
    blocks.a = g.a + first * g.a_stride + slice.k;
    blocks.c = g.c + offset;
    blocks.finish = slice.finish(g, offset, column);
    for_heights(m, [&](int64_t rows, int64_t count) {
      const Kernel kernel = m <= block_rows ? kernel_for<true>(type, rows, vectors)
                                            : kernel_for<false>(type, rows, vectors);
      columns % lanes == 0 ? kernel(blocks, count)
                           : multiply_ragged(kernel, blocks, rows, count, columns);
    });
  });
}

void multiply_all(const Gemm& g) {
  if (g.m == 0) return;
  const Slices slices(g.k);
  const auto activate = [&](int64_t column, int64_t end) {
    if (g.finish.activation == nullptr) return;
    for_runs(g, [&](int64_t first, int64_t m) {
      g.finish.activation->apply(g.c + first * g.c_stride + column, m, end - column, g.c_stride);
    });
  };
  // One block of rows reads the weights from start to end, which is what memory is fastest at.
  if (g.m <= block_rows) {
    for (int64_t column = 0, columns = 0; column < g.n; column += columns) {
      const int64_t left = g.n - column;
      columns = std::min(panel, left);
      if (g.m <= 2 && left >= 2 * panel) columns = (g.m == 1 && left >= 4 * panel ? 4 : 2) * panel;
      for (int64_t i = 0; i < slices.count(); ++i)
        multiply_panel(g, column, columns, slices[i], nullptr);
    }
    return activate(0, g.n);
  }
  // An activation wants rows that are long, but still in the cache.
  constexpr int64_t activated = 12 * panel;
  for (int64_t i = 0; i < slices.count(); ++i) {
    const Slice slice = slices[i];
    for (int64_t column = 0; column < g.n; column += panel) {
      const int64_t end = std::min(column + panel, g.n);
      const float* next = g.upcoming;
      if (end < g.n) {
        next = panel_row(g, end, slice.k);
      } else if (!slice.is_last(g)) {
        next = panel_row(g, 0, slice.k + slice.depth);
      }
      multiply_panel(g, column, end - column, slice, next);
      if (slice.is_last(g) && (end == g.n || end % activated == 0)) {
        activate(column / activated * activated, end);
      }
    }
  }
}

/// Goes across a few rows at a time, as a whole column of a large matrix spans too many pages.
void pack_rows(const float* b, int64_t stride, int64_t k, int64_t n, float* packed) {
  constexpr int64_t band = 16;
  for (int64_t first = 0; first < k; first += band) {
    for (int64_t column = 0; column < n; column += panel) {
      const int64_t columns = std::min(panel, n - column);
      const int64_t width = round_up(columns, lanes);
      const float* from = b + first * stride + column;
      float* to = packed + column * k + first * width;
      for (int64_t rows = std::min(band, k - first); rows > 0;
           --rows, from += stride, to += width) {
        if (columns == panel) {
          for_block<1, panel_vectors>(
              [&](int64_t, int64_t v) HWY_ATTR { store(load(from + v * lanes), to + v * lanes); });
          continue;
        }
        for (int64_t j = 0; j < columns; j += lanes) store(load(from + j, columns - j), to + j);
      }
    }
  }
}

void pack_panels(const Matrix& b, int64_t k, int64_t n, float* packed) {
  if (b.column_stride == 1) return pack_rows(b.data, b.row_stride, k, n, packed);
  for (int64_t column = 0; column < n; column += panel, packed += panel * k) {
    const int64_t columns = std::min(panel, n - column);
    const int64_t width = round_up(columns, lanes);
    const float* from = b.data + column * b.column_stride;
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

void gemm(const Gemm& product) {
  const auto dense = HWY_DYNAMIC_DISPATCH(multiply_all);
  const int64_t done = product.skips_zeros ? sparse_gemm(product) : 0;
  if (done == 0) return dense(product);
  if (done != product.n) dense(product.part(0, product.m, done, product.n - done));
}

void gemm(const Gemm& product, Workers& workers) {
  const double ns = gemm_ns(product.m, product.n, product.k);
  if (ns < Workers::shared_ns) return gemm(product);
  const int64_t max_panels = product.k > 512 ? 384 / panel_width() : 0;
  // Small tiles even out workers of unequal speed. But one block of rows reads memory fastest in
  // long stretches, and each tile looks for the zeros in its rows again.
  const int64_t wanted =
      product.skips_zeros ? std::max(workers.count(), static_cast<int64_t>(ns / 1e6))
                          : workers.tiles_for(ns) * (product.m > 6 && workers.count() > 1 ? 3 : 1);
  const GemmTiles tiles(product.m, product.n, 192, max_panels, wanted);
  workers.parallel_for(tiles.count(), ns, [&](int64_t index, Scratch&) {
    const auto tile = tiles[index];
    // The tile's rows are counted among those that are computed.
    boost::container::small_vector<Gemm::Run, 16> runs;
    for (int64_t before = 0; const auto [first, rows] : product.runs) {
      const int64_t begin = std::max<int64_t>(tile.row - before, 0);
      const int64_t end = std::min(tile.row + tile.rows - before, rows);
      if (begin < end) runs.push_back({first + begin, end - begin});
      before += rows;
    }
    Gemm part = product.part(runs.empty() ? tile.row : 0, tile.rows, tile.column, tile.columns);
    part.runs = {runs.data(), runs.size()};
    gemm(part);
  });
}

}  // namespace troupe
#endif
