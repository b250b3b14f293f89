#include "models/image/blend.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "models/image/blend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Blends whole pairs of vectors from byte `at` onward, and returns where it stopped.
template <class Sums>
HWY_INLINE size_t blend_vectors(Sums sums, const uint8_t* first, size_t stride,
                                std::span<const int32_t> weights, std::span<uint8_t> out,
                                size_t at) {
  const hn::Rebind<uint8_t, Sums> bytes;
  const size_t lanes = hn::Lanes(sums);
  for (; at + 2 * lanes <= out.size(); at += 2 * lanes) {
    auto low = hn::Set(sums, 1 << (weight_bits - 1));
    auto high = low;
    for (size_t line = 0; line < weights.size(); ++line) {
      const uint8_t* in = first + line * stride + at;
      const auto weight = hn::Set(sums, weights[line]);
      low = hn::Add(low, hn::Mul(weight, hn::PromoteTo(sums, hn::LoadU(bytes, in))));
      high = hn::Add(high, hn::Mul(weight, hn::PromoteTo(sums, hn::LoadU(bytes, in + lanes))));
    }
    hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<weight_bits>(low)), bytes, &out[at]);
    hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<weight_bits>(high)), bytes, &out[at + lanes]);
  }
  return at;
}

void blend_bytes(const uint8_t* first, size_t stride, std::span<const int32_t> weights,
                 std::span<uint8_t> out) {
  const size_t done = blend_vectors(hn::ScalableTag<int32_t>{}, first, stride, weights, out, 0);
  // A pair of these is at most one pixel, so nothing is left over.
  blend_vectors(hn::CappedTag<int32_t, 2>{}, first, stride, weights, out, done);
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(blend_bytes);

void blend_lines(const Pixel* first, int64_t stride, std::span<const int32_t> weights,
                 std::span<Pixel> out) {
  HWY_DYNAMIC_DISPATCH(blend_bytes)(reinterpret_cast<const uint8_t*>(first),
                                    static_cast<size_t>(stride) * sizeof(Pixel), weights,
                                    {reinterpret_cast<uint8_t*>(out.data()), out.size_bytes()});
}

}  // namespace troupe
#endif
