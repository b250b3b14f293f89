#include "graph/kernels/packed_weights.hpp"

#include <optional>

#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/packed_weights.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// Narrows a float32 panel whose rows are `width` long, and says whether that lost nothing.
template <DType Type>
bool narrow_panel(const float* wide, int64_t k, int64_t width, float* narrow) {
  auto lost = hn::Zero(Words{});
  for (int64_t row = 0; row < k; ++row, wide += width, narrow += panel / 2) {
    for (int64_t v = 0; v < panel_vectors; v += 2) {
      const Vec even = v * lanes < width ? load(wide + v * lanes) : splat(0);
      const Vec odd = (v + 1) * lanes < width ? load(wide + (v + 1) * lanes) : splat(0);
      store_packed<Type>(even, odd, narrow, v);
      const Vec changes = hn::Or(hn::Xor(even, load_packed<Type>(narrow, v)),
                                 hn::Xor(odd, load_packed<Type>(narrow, v + 1)));
      lost = hn::Or(lost, hn::BitCast(Words{}, changes));
    }
  }
  return hn::AllTrue(Words{}, lost == hn::Zero(Words{}));
}

/// It gives up at the first panel that does not fit, which for most matrices is the first of all.
template <DType Type>
std::optional<Tensor> pack_narrow(const Matrix& b, int64_t k, int64_t n) {
  const Tensor wide(DType::float32, {k * panel});
  Tensor packed(Type, {k * round_up(n, panel)});
  for (int64_t column = 0; column < n; column += panel) {
    const int64_t columns = std::min(panel, n - column);
    pack_matrix({b.data + column * b.column_stride, b.row_stride, b.column_stride}, k, columns,
                wide.data<float>());
    if (!narrow_panel<Type>(wide.data<float>(), k, round_up(columns, lanes),
                            packed.data<float>() + column * k / 2)) {
      return std::nullopt;
    }
  }
  return packed;
}

Tensor pack_fewest_bits(const Matrix& b, int64_t k, int64_t n) {
  static_assert(64 % panel == 0, "always_packs_narrow counts on it");
  // A 16-bit panel is always of full width, which would waste arithmetic on a thin matrix.
  if (k > 0 && n >= panel && (n % panel == 0 || n > 8 * panel)) {
    if (auto packed = pack_narrow<DType::bfloat16>(b, k, n)) return *packed;
    if (auto packed = pack_narrow<DType::float16>(b, k, n)) return *packed;
  }
  Tensor packed(DType::float32, {packed_size(k, n)});
  pack_matrix(b, k, n, packed.data<float>());
  return packed;
}

template <DType Type>
void copy_column(const float* row, int64_t row_words, int64_t k, int64_t column, float* out) {
  std::array<float, lanes> vector{};
  for (int64_t i = 0; i < k; ++i, row += row_words) {
    prefetch<1>(row, 16 * row_words * 4 + column * row_words * 4 / panel);
    store(load_packed<Type>(row, column / lanes), vector.data());
    out[i] = vector[static_cast<size_t>(column % lanes)];
  }
}

void read_column(const Tensor& packed, int64_t k, int64_t n, int64_t column, float* out) {
  const int64_t first = column / panel * panel;
  if (packed.dtype() == DType::float32) {
    const int64_t width = round_up(std::min(panel, n - first), lanes);
    return copy_column<DType::float32>(packed.data<float>() + first * k, width, k, column - first,
                                       out);
  }
  const auto copy = packed.dtype() == DType::bfloat16 ? copy_column<DType::bfloat16>
                                                      : copy_column<DType::float16>;
  copy(packed.data<float>() + first * k / 2, panel / 2, k, column - first, out);
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(pack_fewest_bits);
HWY_EXPORT(read_column);

Tensor pack_exactly(const Matrix& b, int64_t k, int64_t n) {
  return HWY_DYNAMIC_DISPATCH(pack_fewest_bits)(b, k, n);
}

void unpack_column(const Tensor& packed, int64_t k, int64_t n, int64_t column, float* out) {
  HWY_DYNAMIC_DISPATCH(read_column)(packed, k, n, column, out);
}

}  // namespace troupe
#endif
