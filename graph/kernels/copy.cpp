#include "graph/kernels/copy.hpp"

#include "graph/kernels/walk.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/copy.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

HWY_INLINE void transpose_4x4(const float* from, int64_t from_stride, float* to,
                              int64_t to_stride) {
  const hn::FixedTag<float, 4> d;
  const auto row = [&](int64_t i) HWY_ATTR { return hn::LoadU(d, from + i * from_stride); };
  const auto low_even = hn::InterleaveLower(d, row(0), row(2));
  const auto low_odd = hn::InterleaveLower(d, row(1), row(3));
  const auto high_even = hn::InterleaveUpper(d, row(0), row(2));
  const auto high_odd = hn::InterleaveUpper(d, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(d, low_even, low_odd), d, to);
  hn::StoreU(hn::InterleaveUpper(d, low_even, low_odd), d, to + to_stride);
  hn::StoreU(hn::InterleaveLower(d, high_even, high_odd), d, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(d, high_even, high_odd), d, to + 3 * to_stride);
}

void transpose_block(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                     int64_t rows, int64_t columns) {
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  // Bands of 16 columns use up each cache line of the output before leaving it.
  for (int64_t band = 0; band < whole_columns; band += 16) {
    for (int64_t i = 0; i < whole_rows; i += 4) {
      for (int64_t j = band; j < std::min(band + 16, whole_columns); j += 4) {
        transpose_4x4(from + j * from_stride + i, from_stride, to + i * to_stride + j, to_stride);
      }
    }
  }
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = j < whole_columns ? whole_rows : 0; i < rows; ++i) {
      std::memcpy(to + i * to_stride + j, from + j * from_stride + i, sizeof(float));
    }
  }
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(transpose_block);

void transpose_floats(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                      int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose_block)(from, from_stride, to, to_stride, rows, columns);
}

namespace {

constexpr double ns_per_byte = 0.1;

template <int64_t Size>
void copy_runs(const Walk& walk, const Strided& source, const Strided& target, Workers& workers) {
  const std::byte* from = source.tensor.data() + source.offset * Size;
  std::byte* to = target.tensor.data() + target.offset * Size;
  const int64_t from_step = walk.stride(0, 0);
  const int64_t to_step = walk.stride(0, 1);
  const auto run = [&](const Walk::Offsets& at, int64_t /*index*/, int64_t n) {
    if (from_step == 1 && to_step == 1) {
      std::memcpy(to + at[1] * Size, from + at[0] * Size, static_cast<size_t>(n * Size));
      return;
    }
    // Bytes may alias anything, so the loops work from local copies.
    const std::byte* in = from + at[0] * Size;
    std::byte* out = to + at[1] * Size;
    const int64_t in_step = from_step * Size;
    const int64_t out_step = to_step * Size;
    if (in_step == 0 && out_step == Size) {
      std::array<std::byte, Size> element;
      std::memcpy(element.data(), in, Size);
      for (int64_t i = 0; i < n; ++i) std::memcpy(out + i * Size, element.data(), Size);
      return;
    }
    for (int64_t i = 0; i < n; ++i) std::memcpy(out + i * out_step, in + i * in_step, Size);
  };
  workers.for_ranges(walk.count(), Size * ns_per_byte,
                     [&](auto first, auto last, auto&) { walk.for_runs(first, last, run); });
}

/// The two innermost axes trade places.
void copy_transposed(const Walk& walk, const Strided& source, const Strided& target,
                     Workers& workers) {
  const int64_t columns = walk.size(0);
  const int64_t rows = walk.size(1);
  const int64_t band = std::max<int64_t>(16, round_up(4096 / columns, 16));
  const int64_t bands = ceil_div(rows, band);
  const double ns = static_cast<double>(std::min(band, rows) * columns) * 8 * ns_per_byte;
  const int64_t matrices = walk.count() / (rows * columns);
  workers.for_ranges(matrices * bands, ns, [&](int64_t first, int64_t last, Scratch&) {
    for (int64_t item = first; item < last; ++item) {
      const int64_t row = item % bands * band;
      const auto at = walk.offsets_at((item / bands * rows + row) * columns);
      transpose_floats(source.tensor.data<float>() + source.offset + at[0], walk.stride(0, 0),
                       target.tensor.data<float>() + target.offset + at[1], walk.stride(1, 1),
                       std::min(band, rows - row), columns);
    }
  });
}

}  // namespace

void copy_strided(const Shape& sizes, const Strided& from, const Strided& to, Workers& workers) {
  if (sizes.count() == 0) return;
  const Walk walk(sizes, std::array{from.strides, to.strides});
  switch (size_of(from.tensor.dtype())) {
    case 1: return copy_runs<1>(walk, from, to, workers);
    case 2: return copy_runs<2>(walk, from, to, workers);
    case 8: return copy_runs<8>(walk, from, to, workers);
    default: break;
  }
  if (walk.stride(0, 0) > 1 && walk.stride(1, 0) == 1 && walk.stride(0, 1) == 1) {
    return copy_transposed(walk, from, to, workers);
  }
  copy_runs<4>(walk, from, to, workers);
}

void copy_out(const Strided& from, const Tensor& to, Workers& workers) {
  copy_strided(to.stored_shape(),
               {from.tensor, stored_shape(from.strides, to.layout()), from.offset},
               {to, strides_of(to.stored_shape())}, workers);
}

void relayout(const Tensor& from, const Tensor& to, Workers& workers) {
  copy_out({from, from.strides()}, to, workers);
}

void expand(const Tensor& from, const Tensor& to, Workers& workers) {
  copy_strided(to.shape(), {from, broadcast_strides(from.shape(), to.rank())},
               {to, strides_of(to.shape())}, workers);
}

void permute(const Tensor& from, std::span<const int64_t> order, const Tensor& to,
             Workers& workers) {
  const Shape dense = strides_of(from.shape());
  Shape sizes;
  Shape strides;
  for (const int64_t axis : order) {
    sizes.push_back(from.shape()[static_cast<size_t>(axis)]);
    strides.push_back(dense[static_cast<size_t>(axis)]);
  }
  copy_strided(sizes, {from, strides}, {to, strides_of(sizes)}, workers);
}

}  // namespace troupe
#endif
