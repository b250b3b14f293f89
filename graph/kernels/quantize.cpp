#include "graph/kernels/quantize.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/quantize.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/quantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

void to_bytes(const float* from, uint8_t* to, int64_t count, const Quantization& quantization) {
  ByteCodec(quantization).write_all(from, to, count);
}

void from_bytes(const uint8_t* from, float* to, int64_t count, const Quantization& quantization) {
  const ByteCodec codec(quantization);
  int64_t at = 0;
  for (; at + lanes <= count; at += lanes) store(codec.read(from + at, lanes), to + at);
  if (at < count) store(codec.read(from + at, count - at), to + at, count - at);
}

HWY_FLATTEN Extremes find_extremes(const float* numbers, int64_t count) {
  constexpr int64_t chains = 4;
  Vec least[chains];
  Vec greatest[chains];
  std::fill_n(least, chains, splat(0));
  std::fill_n(greatest, chains, splat(0));
  // A NaN bound has no effect.
  const auto take = [&](int64_t chain, Vec low, Vec high) HWY_ATTR {
    least[chain] = at_most(least[chain], low);
    greatest[chain] = at_least(greatest[chain], high);
  };
  int64_t at = 0;
  for (; at + chains * lanes <= count; at += chains * lanes) {
#pragma GCC unroll 4
    for (int64_t chain = 0; chain < chains; ++chain) {
      const Vec x = load(numbers + at + chain * lanes);
      take(chain, x, x);
    }
  }
  for (; at < count; at += lanes) {
    const Vec x = load(numbers + at, count - at);
    take(0, x, x);
  }
#pragma GCC unroll 4
  for (int64_t chain = 1; chain < chains; ++chain) take(0, least[chain], greatest[chain]);
  return {hn::GetLane(hn::MinOfLanes(Floats{}, least[0])),
          hn::GetLane(hn::MaxOfLanes(Floats{}, greatest[0]))};
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(to_bytes);
HWY_EXPORT(from_bytes);
HWY_EXPORT(find_extremes);

void quantize(const float* from, uint8_t* to, int64_t count, const Quantization& quantization) {
  HWY_DYNAMIC_DISPATCH(to_bytes)(from, to, count, quantization);
}

void dequantize(const uint8_t* from, float* to, int64_t count, const Quantization& quantization) {
  HWY_DYNAMIC_DISPATCH(from_bytes)(from, to, count, quantization);
}

Extremes extremes_of(const float* numbers, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(find_extremes)(numbers, count);
}

}  // namespace troupe
#endif
