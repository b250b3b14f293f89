// Vectors of 8-bit integers, for the Highway kernels. It is included once for each instruction set.
#if defined(TROUPE_QUANTIZE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_QUANTIZE_INL
#undef TROUPE_QUANTIZE_INL
#else
#define TROUPE_QUANTIZE_INL
#endif

#include "graph/kernels/quantize.hpp"
#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {

using Int32s = hn::RebindToSigned<Floats>;
using IntVec = hn::Vec<Int32s>;
using Bytes = hn::Rebind<uint8_t, Floats>;

/// A `Quantization` in registers.
class ByteCodec {
 public:
  HWY_INLINE explicit ByteCodec(const Quantization& q)
      : scale_(splat(q.scale)),
        least_(splat(static_cast<float>(-q.flip() - q.zero))),
        greatest_(splat(static_cast<float>(255 - q.flip() - q.zero))),
        zero_(hn::Set(Int32s{}, q.zero)),
        flip_(hn::Set(Int32s{}, q.flip())) {}

  /// Reads the first `n` lanes, or all if there are fewer.
  HWY_INLINE Vec read(const uint8_t* from, int64_t n) const {
    std::array<uint8_t, lanes> part{};
    if (n < lanes) std::memcpy(part.data(), from, static_cast<size_t>(n));
    const IntVec bytes =
        hn::PromoteTo(Int32s{}, hn::LoadU(Bytes{}, n < lanes ? part.data() : from));
    return hn::ConvertTo(Floats{}, (bytes ^ flip_) - (zero_ + flip_)) * scale_;
  }

  HWY_INLINE void write(Vec x, uint8_t* to, int64_t n) const {
    const Vec steps = x / scale_;
    const Vec bounded = at_most(hn::IfThenElse(steps > least_, steps, least_), greatest_);
    // The sum rounds, and leaves the integer in its low bits.
    const IntVec rounded = hn::BitCast(Int32s{}, bounded + splat(0x1.8p23F)) + zero_;
    const auto bytes =
        hn::TruncateTo(Bytes{}, hn::BitCast(hn::RebindToUnsigned<Floats>{}, rounded));
    if (n >= lanes) return hn::StoreU(bytes, Bytes{}, to);
    std::array<uint8_t, lanes> part;
    hn::StoreU(bytes, Bytes{}, part.data());
    std::memcpy(to, part.data(), static_cast<size_t>(n));
  }

  HWY_INLINE void write_all(const float* from, uint8_t* to, int64_t count) const {
    int64_t at = 0;
    for (; at + lanes <= count; at += lanes) write(load(from + at), to + at, lanes);
    if (at < count) write(load(from + at, count - at), to + at, count - at);
  }

 private:
  Vec scale_;
  Vec least_;
  Vec greatest_;
  IntVec zero_;
  IntVec flip_;
};

}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
