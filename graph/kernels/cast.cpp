// Direct loops between the common element types, which the compiler vectorises for each target.
#include <utility>

#include "graph/kernels/wide.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/cast.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// A bool as files hold it: any byte but zero is true.
enum class Flag : uint8_t {};

template <class Visitor>
HWY_INLINE bool visit(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::boolean: return visitor(Flag{});
    case DType::uint8: return visitor(uint8_t{});
    case DType::int32: return visitor(int32_t{});
    case DType::int64: return visitor(int64_t{});
    case DType::float32: return visitor(float{});
    case DType::float64: return visitor(double{});
    default: return false;
  }
}

template <class From, class To>
HWY_INLINE bool cast_run(const From* in, To* out, int64_t n) {
  constexpr bool truncates = std::is_floating_point_v<From> && std::is_integral_v<To>;
  if constexpr (truncates) {
    int outside = 0;
    for (int64_t i = 0; i < n; ++i) outside |= std::abs(in[i]) < 2e9F ? 0 : 1;
    if (outside != 0) return false;
  }
  // Before AVX-512, only 32-bit integers convert in vectors.
  if constexpr (std::is_same_v<From, int64_t> && std::is_floating_point_v<To>) {
    uint64_t high_bits = 0;
    for (int64_t i = 0; i < n; ++i) {
      high_bits |= (static_cast<uint64_t>(in[i]) + 0x80000000U) >> 32U;
      out[i] = static_cast<To>(static_cast<int32_t>(in[i]));
    }
    if (high_bits == 0) return true;
  }
  for (int64_t i = 0; i < n; ++i) {
    if constexpr (std::is_same_v<From, Flag> || std::is_same_v<To, Flag>) {
      out[i] = static_cast<To>(in[i] != From{});
    } else {
      out[i] = static_cast<To>(static_cast<std::conditional_t<truncates, int32_t, From>>(in[i]));
    }
  }
  return true;
}

/// Returns how many it converted, which is 0 where Highway would only imitate float16.
int64_t cast_halves([[maybe_unused]] bool widening, [[maybe_unused]] const void* source,
                    [[maybe_unused]] void* target, [[maybe_unused]] int64_t n) {
  int64_t i = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  const hn::Rebind<hwy::float16_t, Floats> halves;
  for (; widening && i + lanes <= n; i += lanes) {
    const auto x = hn::LoadU(halves, static_cast<const hwy::float16_t*>(source) + i);
    store(hn::PromoteTo(Floats{}, x), static_cast<float*>(target) + i);
  }
  for (; !widening && i + lanes <= n; i += lanes) {
    const Vec x = load(static_cast<const float*>(source) + i);
    hn::StoreU(hn::DemoteTo(halves, x), halves, static_cast<hwy::float16_t*>(target) + i);
  }
#endif
  return i;
}

/// Returns how many it converted.
int64_t cast_some(DType from, const void* source, DType to, void* target, int64_t n) {
  if (from == DType::float16 && to == DType::float32) return cast_halves(true, source, target, n);
  if (from == DType::float32 && to == DType::float16) return cast_halves(false, source, target, n);
  const bool done = visit(from, [&]<class From>(From) HWY_ATTR {
    return visit(to, [&]<class To>(To) HWY_ATTR {
      return cast_run(static_cast<const From*>(source), static_cast<To*>(target), n);
    });
  });
  return done ? n : 0;
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(cast_some);

void cast(DType from, const void* source, DType to, void* target, int64_t count) {
  const auto done = static_cast<size_t>(
      from == to ? 0 : HWY_DYNAMIC_DISPATCH(cast_some)(from, source, to, target, count));
  if (std::cmp_equal(done, count)) return;
  convert(from, static_cast<const std::byte*>(source) + done * size_of(from), to,
          static_cast<std::byte*>(target) + done * size_of(to), static_cast<size_t>(count) - done);
}

}  // namespace troupe
#endif
