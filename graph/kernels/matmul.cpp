#include "graph/kernels/matmul.hpp"

#include "graph/kernels/gemm.hpp"
#include "graph/kernels/walk.hpp"

namespace troupe {

void matmul(const Tensor& a, const Tensor& b, const Tensor& out, Workers& workers) {
  const auto batch_of = [](const Shape& shape, size_t matrix_axes) {
    return Shape({shape.begin(), shape.size() - std::min(matrix_axes, shape.size())});
  };
  const int64_t k = a.shape().back();
  const int64_t n = b.rank() > 1 ? b.shape().back() : 1;
  int64_t m = a.rank() > 1 ? a.shape()[a.rank() - 2] : 1;
  Shape batch = batch_of(out.shape(), (a.rank() > 1 ? 1U : 0U) + (b.rank() > 1 ? 1U : 0U));
  const Shape b_batch = batch_of(b.shape(), 2);
  const Walk walk(batch, std::array{broadcast_strides(batch_of(a.shape(), 2), batch.size()),
                                    broadcast_strides(b_batch, batch.size())});
  if (b_batch.count() == 1) {
    m *= batch.count();
    batch = {};
  }

  // Each tile packs the panels that it needs, so tiles are narrow and as tall as they can be.
  const int64_t matrices = batch.count();
  const double matrix_ns = gemm_ns(m, n, k);
  const int64_t wanted = workers.tiles_for(matrix_ns * static_cast<double>(matrices)) / matrices;
  const int64_t max_panels = std::max<int64_t>(65536 / (panel_width() * (k + 1)), 1);
  const GemmTiles tiles(m, n, 384, max_panels, wanted);
  const double tile_ns = matrix_ns / static_cast<double>(tiles.count());
  workers.for_ranges(matrices * tiles.count(), tile_ns, [&](auto first, auto last, auto& scratch) {
    // Division is slow next to a tiny product, so a whole matrix is not located by it.
    const bool whole = tiles.count() == 1;
    for (int64_t item = first; item < last; ++item) {
      const int64_t matrix = whole ? item : item / tiles.count();
      const auto tile = whole ? GemmTiles::Tile{0, m, 0, n} : tiles[item % tiles.count()];
      const auto at = walk.offsets_at(matrix);
      const float* rows = a.data<float>() + (at[0] * m + tile.row) * k;
      float* c = out.data<float>() + (matrix * m + tile.row) * n + tile.column;
      if (n == 1) {
        gemv(rows, b.data<float>() + at[1] * k, c, tile.rows, k);
        continue;
      }
      float* packed = scratch.floats(packed_size(k, tile.columns));
      pack_matrix({b.data<float>() + at[1] * k * n + tile.column, n}, k, tile.columns, packed);
      gemm({.m = tile.rows,
            .n = tile.columns,
            .k = k,
            .a = rows,
            .a_stride = k,
            .packed_b = packed,
            .c = c,
            .c_stride = n});
    }
  });
}

}  // namespace troupe
