// The innermost loops of `integer_conv`. It is included once for each instruction set, and by that
// file alone.
#if defined(TROUPE_INTEGER_BLOCK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_INTEGER_BLOCK_INL
#undef TROUPE_INTEGER_BLOCK_INL
#else
#define TROUPE_INTEGER_BLOCK_INL
#endif

#include <utility>

#include "graph/kernels/block-inl.hpp"
#include "graph/kernels/panel-inl.hpp"
#include "graph/kernels/quantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE::integers {

inline constexpr int64_t block_rows = 6;
/// The quads that `Method::spans` sums in 16 bits.
inline constexpr int64_t span_quads = 16;

using Int16s = hn::Repartition<int16_t, Floats>;

/// How the four products in a lane are taken.
enum class Method : uint8_t {
  vnni,
  /// In pairs of bytes, whose sums have 16 bits. It is only for weights that cannot overflow them.
  byte_pairs,
  /// A part at a time, each widened first. Activations are split into their parts once for a tile.
  widened,
  /// As `byte_pairs`, but a span's sums stay in 16 bits, which takes half the multiplications. They
  /// wrap around, and so are exact if the true sum about the zero point fits. By Cauchy and Schwarz
  /// it does when the two vectors' lengths multiply to less than 2^15. Other spans go by pairs.
  spans,
  /// For a span whose pairs could overflow: as `byte_pairs` twice, with half of the weights each
  /// time.
  single_bytes,
};

/// What stands for the length of such a span.
inline constexpr int32_t overflowing = INT32_MAX;

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
inline constexpr int parts = 2;
inline constexpr std::array methods{Method::vnni, Method::byte_pairs, Method::widened,
                                    Method::spans};

inline bool has_vnni() {
  return HWY_TARGET == HWY_AVX3 ? __builtin_cpu_supports("avx512vnni") != 0
                                : __builtin_cpu_supports("avxvnni") != 0;
}

template <bool Signed>
HWY_INLINE IntVec part_of(IntVec bytes, int part) {
  const auto words =
      hn::BitCast(std::conditional_t<Signed, Int16s, hn::RebindToUnsigned<Int16s>>{}, bytes);
  return hn::BitCast(Int32s{}, hn::ShiftRight<8>(part == 0 ? hn::ShiftLeft<8>(words) : words));
}

// Highway 1.0 has no names for the first two instructions. The third is written out too, as GCC
// would otherwise put off the additions and run out of registers.
template <Method M>
HWY_INLINE IntVec add_products(IntVec sum, IntVec a, IntVec b) {
  alignas(64) static constexpr std::array<int16_t, 32> ones = [] {
    std::array<int16_t, 32> all{};
    all.fill(1);
    return all;
  }();
  IntVec product;
  if constexpr (M == Method::vnni && HWY_TARGET == HWY_AVX3) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else if constexpr (M == Method::vnni) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  } else if constexpr (M == Method::byte_pairs || M == Method::single_bytes) {
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(product.raw)
        : "v"(a.raw), "v"(b.raw), "m"(ones));
  } else if constexpr (M == Method::spans) {
    asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
        : "+v"(sum.raw), "=&v"(product.raw)
        : "v"(a.raw), "v"(b.raw));
  } else {
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(product.raw)
        : "v"(a.raw), "v"(b.raw));
  }
  return sum;
}

/// `add_products` twice for `Method::spans`, in the order that keeps the most units busy.
HWY_INLINE std::pair<IntVec, IntVec> add_both(IntVec left, IntVec right, IntVec a,
                                              const IntVec* b) {
  IntVec product;
  asm("vpmaddubsw %4, %3, %2; vpmaddubsw %5, %3, %3; vpaddw %2, %0, %0; vpaddw %3, %1, %1"
      : "+v"(left.raw), "+v"(right.raw), "=&v"(product.raw), "+v"(a.raw)
      : "v"(b[0].raw), "v"(b[1].raw));
  return {left, right};
}
#else
inline constexpr int parts = 4;
inline constexpr std::array methods{Method::widened, Method::widened, Method::widened,
                                    Method::widened};

inline bool has_vnni() { return false; }

template <bool Signed>
HWY_INLINE IntVec part_of(IntVec bytes, int part) {
  const IntVec number = hn::ShiftRight<24>(hn::ShiftLeftSame(bytes, 8 * part));
  return Signed ? number : number & hn::Set(Int32s{}, 0xFF);
}

template <Method M>
HWY_INLINE IntVec add_products(IntVec sum, IntVec a, IntVec b) {
  return sum + a * b;
}

std::pair<IntVec, IntVec> add_both(IntVec left, IntVec right, IntVec a, const IntVec* b);
#endif

/// A few rows times one panel.
struct Block {
  const uint8_t* a;
  int64_t a_stride;
  const int32_t* b;
  int64_t quads;
  /// The rows' sums, one row after another. Those of `Method::spans` are about the zero point.
  int32_t* sums;
  /// Memory to pull into the cache meanwhile: from byte `fetch`, and `fetch_step` for each quad.
  int64_t fetch;
  int64_t fetch_step;
  // The rest is for `Method::spans`.
  int32_t zero;
  /// For each span, the greatest squared length in these rows, and in the panel.
  const int32_t* a_lengths;
  const int32_t* b_lengths;
  /// For each span, a panel's width of sums of the weights in each half of a lane.
  const int32_t* b_sums;
};

/// A 16-bit number in both halves of each lane.
HWY_INLINE IntVec splat_halves(int32_t x) {
  return hn::BitCast(Int32s{}, hn::Set(Int16s{}, static_cast<int16_t>(x)));
}

/// Adds the products of quads [first, last), an even number. Some methods take a `part` at a time.
template <Method M, int64_t Rows, int64_t Vectors>
HWY_INLINE void add_quads(const Block& block, int64_t first, int64_t last, int part,
                          IntVec (&sums)[Rows][Vectors]) {
  constexpr int64_t quad_words = Vectors * lanes;
  const int64_t stride = block.a_stride;
  const int64_t fetch_step = block.fetch_step;
  const uint8_t* upper = block.a + (M == Method::widened ? part * (stride / parts) : 0) + first * 4;
  const uint8_t* lower = Rows > 3 ? upper + 3 * stride : upper;
  const int32_t* b = block.b + first * quad_words;
  auto fetch = reinterpret_cast<uintptr_t>(block.b) +
               static_cast<uintptr_t>(block.fetch + first * fetch_step);
  for (const int32_t* const end = block.b + last * quad_words; b != end;) {
#pragma GCC unroll 2
    for (int64_t quad = 0; quad < 2; ++quad) {
      if (part == 0) prefetch<2>(fetch + static_cast<uintptr_t>(quad * fetch_step));
      IntVec weights[Vectors];
      for_block<1, Vectors>([&](int64_t, int64_t v) HWY_ATTR {
        const int32_t* at = b + quad * quad_words + v * lanes;
        weights[v] = hn::LoadU(Int32s{}, at);
        if (M == Method::widened) weights[v] = part_of<true>(weights[v], part);
        if (M == Method::single_bytes) weights[v] = weights[v] & splat_halves(0xFF << (8 * part));
        if (M != Method::spans && part == 0 && v * lanes % 16 == 0) prefetch<1>(at, 1024);
      });
      for_block<Rows, Vectors>([&](int64_t r, int64_t v) HWY_ATTR {
        int32_t four = 0;
        std::memcpy(&four, (r < 3 ? upper : lower) + r % 3 * stride + quad * 4, sizeof(four));
        const IntVec a = hn::Set(Int32s{}, four);
        if constexpr (M == Method::spans && Vectors % 2 == 0) {
          if (v % 2 == 1) return;
          const auto [left, right] = add_both(sums[r][v], sums[r][v + 1], a, weights + v);
          sums[r][v] = left;
          sums[r][v + 1] = right;
        } else {
          sums[r][v] = add_products<M>(sums[r][v], a, weights[v]);
        }
      });
    }
    fetch += static_cast<uintptr_t>(2 * fetch_step);
    upper = opaque(upper + 2 * 4);
    if (Rows > 3) lower = opaque(lower + 2 * 4);
    b = opaque(b + 2 * quad_words);
  }
}

/// Adds one span's products about the zero point to the output. Inlined, it runs out of registers.
template <Method M, int64_t Rows, int64_t Vectors>
HWY_NOINLINE HWY_FLATTEN void add_span(const Block& block, int64_t span) {
  constexpr bool narrow = M == Method::spans;
  IntVec sums[Rows][Vectors];
  for_block<Rows, Vectors>([&](int64_t r, int64_t v) HWY_ATTR {
    const IntVec b_sum = hn::LoadU(Int32s{}, block.b_sums + span * panel + v * lanes);
    const IntVec factor = splat_halves(-block.zero);
    if constexpr (narrow) {
      sums[r][v] =
          hn::BitCast(Int32s{}, hn::BitCast(Int16s{}, b_sum) * hn::BitCast(Int16s{}, factor));
    } else {
      sums[r][v] = add_products<Method::widened>(hn::Zero(Int32s{}), b_sum, factor);
    }
  });
  const int64_t last = std::min((span + 1) * span_quads, block.quads);
  add_quads<M>(block, span * span_quads, last, 0, sums);
  if constexpr (M == Method::single_bytes) add_quads<M>(block, span * span_quads, last, 1, sums);
  int32_t* const out = block.sums;
  const IntVec ones = splat_halves(1);
  for_block<Rows, Vectors>([&](int64_t r, int64_t v) HWY_ATTR {
    int32_t* const at = out + (r * Vectors + v) * lanes;
    const IntVec more = sums[r][v];
    if constexpr (narrow) {
      hn::StoreU(add_products<Method::widened>(hn::LoadU(Int32s{}, at), more, ones), Int32s{}, at);
    } else {
      hn::StoreU(hn::LoadU(Int32s{}, at) + more, Int32s{}, at);
    }
  });
}

template <Method M, int64_t Rows, int64_t Vectors>
HWY_FLATTEN void multiply(const Block& block) {
  if constexpr (M == Method::spans) {
    for_block<1, Rows * Vectors>([out = block.sums](int64_t, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Zero(Int32s{}), Int32s{}, out + i * lanes);
    });
    for (int64_t span = 0; span * span_quads < block.quads; ++span) {
      if (block.b_lengths[span] == overflowing) {
        add_span<Method::single_bytes, Rows, Vectors>(block, span);
      } else if (int64_t{block.a_lengths[span]} * block.b_lengths[span] < (1 << 30)) {
        add_span<M, Rows, Vectors>(block, span);
      } else {
        add_span<Method::byte_pairs, Rows, Vectors>(block, span);
      }
    }
  } else {
    IntVec sums[Rows][Vectors];
    for_block<Rows, Vectors>([&](auto r, auto v) HWY_ATTR { sums[r][v] = hn::Zero(Int32s{}); });
#pragma GCC unroll 4
    for (int part = 0; part < (M == Method::widened ? parts : 1); ++part) {
      add_quads<M>(block, 0, block.quads, part, sums);
    }
    int32_t* const out = block.sums;
    for_block<Rows, Vectors>([&](int64_t r, int64_t v) HWY_ATTR {
      hn::StoreU(sums[r][v], Int32s{}, out + (r * Vectors + v) * lanes);
    });
  }
}

/// The greater squared length about the zero point, of the two halves of some quads.
HWY_INLINE int32_t squared_length(const uint8_t* a, int64_t quads, int32_t zero) {
  IntVec both = hn::Zero(Int32s{});
  IntVec lower = both;
  for (int64_t quad = 0; quad < quads; quad += lanes) {
    const Vec bytes = load(reinterpret_cast<const float*>(a) + quad, quads - quad);
    for (int part = 0; part < 2; ++part) {
      const IntVec pair = hn::BitCast(
          Int32s{}, hn::BitCast(Int16s{}, part_of<false>(hn::BitCast(Int32s{}, bytes), part)) -
                        hn::BitCast(Int16s{}, splat_halves(zero)));
      both = add_products<Method::widened>(both, pair, pair);
      lower = add_products<Method::widened>(lower, pair & hn::Set(Int32s{}, 0xFFFF), pair);
    }
  }
  return hn::GetLane(
      hn::Max(hn::SumOfLanes(Int32s{}, lower), hn::SumOfLanes(Int32s{}, both - lower)));
}

template <Method M, int64_t... I>
constexpr auto make_kernels(std::integer_sequence<int64_t, I...> /*indices*/) {
  // NOLINTNEXTLINE(modernize-avoid-c-style-cast): it takes the enum argument for a cast.
  return std::array{&multiply<M, I % block_rows + 1, I / block_rows + 1>...};
}

/// By method, and then by vectors and rows.
inline constexpr auto sizes = std::make_integer_sequence<int64_t, block_rows * panel_vectors>{};
inline constexpr std::array kernels{
    make_kernels<methods[0]>(sizes), make_kernels<methods[1]>(sizes),
    make_kernels<methods[2]>(sizes), make_kernels<methods[3]>(sizes)};

}  // namespace troupe::HWY_NAMESPACE::integers
HWY_AFTER_NAMESPACE();

#endif
