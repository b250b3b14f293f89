// How a row of a packed panel lies in memory. It is included once for each instruction set.
#if defined(TROUPE_PANEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_PANEL_INL
#undef TROUPE_PANEL_INL
#else
#define TROUPE_PANEL_INL
#endif

#include "graph/kernels/simd-inl.hpp"
#include "memory/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {

inline constexpr int64_t panel_vectors = registers / 8;
inline constexpr int64_t panel = panel_vectors * lanes;

using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<hwy::float16_t, Floats>;

/// Vector `v` of a row. In bfloat16 an even vector is the low halves of some words and the next is
/// their high halves, so that widening either takes one instruction.
template <DType Type>
HWY_INLINE Vec load_packed(const float* row, int64_t v) {
  if constexpr (Type == DType::bfloat16) {
    const auto words = hn::BitCast(Words{}, load(row + v / 2 * lanes));
    return hn::BitCast(Floats{}, v % 2 == 0 ? hn::ShiftLeft<16>(words)
                                            : hn::And(words, hn::Set(Words{}, 0xFFFF0000U)));
  } else if constexpr (Type == DType::float16) {
    const auto* halves = reinterpret_cast<const hwy::float16_t*>(row);
    return hn::PromoteTo(Floats{}, hn::LoadU(Halves{}, halves + v * lanes));
  } else {
    return load(row + v * lanes);
  }
}

/// Writes vectors `v` and `v + 1` of a 16-bit row, for an even `v`.
template <DType Type>
HWY_INLINE void store_packed(Vec even, Vec odd, float* row, int64_t v) {
  if constexpr (Type == DType::bfloat16) {
    const auto low = hn::ShiftRight<16>(hn::BitCast(Words{}, even));
    const auto high = hn::And(hn::BitCast(Words{}, odd), hn::Set(Words{}, 0xFFFF0000U));
    store(hn::BitCast(Floats{}, hn::Or(low, high)), row + v / 2 * lanes);
  } else {
    auto* halves = reinterpret_cast<hwy::float16_t*>(row);
    hn::StoreU(hn::DemoteTo(Halves{}, even), Halves{}, halves + v * lanes);
    hn::StoreU(hn::DemoteTo(Halves{}, odd), Halves{}, halves + (v + 1) * lanes);
  }
}

}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
