// The innermost loop of `gemm`. It is included once for each instruction set.
#if defined(TROUPE_GEMM_BLOCK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_GEMM_BLOCK_INL
#undef TROUPE_GEMM_BLOCK_INL
#else
#define TROUPE_GEMM_BLOCK_INL
#endif

#include <utility>

#include "graph/kernels/block-inl.hpp"
#include "graph/kernels/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {

// The sums for this many rows of a panel fill three quarters of the registers.
inline constexpr int64_t block_rows = 6;
// The steps along k in one turn of the loop.
inline constexpr int64_t unrolled = 4;

/// Some blocks of rows times one slice of one panel, in whole vectors. A kernel leaves it at the
/// rows that follow its own.
struct Blocks {
  const float* a;
  int64_t a_stride;
  const float* b;
  /// From one panel to the next, for a block that is several panels wide.
  int64_t b_stride;
  int64_t depth;
  float* c;
  int64_t c_stride;
  /// Without an activation.
  Finish finish;
  /// Weights to pull into the cache meanwhile, `fetch_step` bytes for each turn of the inner loop.
  uintptr_t fetch;
  int64_t fetch_step;
};

/// Every instruction here counts, as the core may be shared with another hardware thread. A block
/// that is `Alone` waits on memory, and has no time in which to fetch the next weights.
template <DType Type, bool Alone, int64_t Rows, int64_t Vectors>
HWY_FLATTEN void multiply(Blocks& blocks, int64_t count) {
  constexpr int64_t own_vectors = std::min(Vectors, panel_vectors);
  constexpr int64_t row_words = Type == DType::float32 ? own_vectors * lanes : panel / 2;
  constexpr int64_t turn_lines = (unrolled * row_words + 15) / 16;
  const Finish& finish = blocks.finish;
  for (; count > 0; --count) {
    Vec sums[Rows][Vectors];
    for_addresses<Rows, Vectors>(blocks.c, blocks.c_stride, [&](auto, auto v, auto* at) HWY_ATTR {
      if (v * lanes % 16 == 0) prefetch<1>(at);
    });
    for_block<Rows, Vectors>([&](int64_t r, int64_t v) HWY_ATTR {
      sums[r][v] = r != 0                   ? sums[0][v]
                   : finish.bias != nullptr ? load(finish.bias + v * lanes)
                                            : splat(0);
    });

    const int64_t stride = blocks.a_stride;
    const float* upper = blocks.a;
    const float* lower = Rows > 3 ? upper + 3 * stride : upper;
    const float* panels[Vectors / own_vectors];
    for_block<Vectors / own_vectors, 1>(
        [&](int64_t p, int64_t) { panels[p] = blocks.b + p * blocks.b_stride; });
    const float* const& b = panels[0];
    const auto add_products = [&](int64_t k) HWY_ATTR {
      Vec row[own_vectors];
      for_block<Vectors / own_vectors, Rows * own_vectors>([&](int64_t p, int64_t i) HWY_ATTR {
        const int64_t r = i / own_vectors;
        const int64_t v = i % own_vectors;
        if (r == 0) row[v] = load_packed<Type>(panels[p] + k * row_words, v);
        const float* factors = (r < 3 ? upper : lower) + r % 3 * stride;
        add_product(sums[r][p * own_vectors + v], splat(factors[k]), row[v]);
      });
    };
    const auto advance = [&](int64_t k) {
      upper = opaque(upper + k);
      if (Rows > 3) lower = opaque(lower + k);
      for_block<Vectors / own_vectors, 1>(
          [&](int64_t p, int64_t) { panels[p] = opaque(panels[p] + k * row_words); });
    };
    uintptr_t fetch = blocks.fetch;
    const int64_t fetch_step = blocks.fetch_step;
    const float* const end = b + blocks.depth * row_words;
    for (const float* whole = end - blocks.depth % unrolled * row_words; b != whole;) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < unrolled; ++k) {
#pragma GCC unroll 4
        for (int64_t line = k; line < turn_lines; line += unrolled) {
          // Narrow panels fit the L1 cache, and several streams need no help.
          if ((Alone || panel > 16) && Vectors == own_vectors)
            prefetch<1>(b + line * 16, Alone ? 4096 : 1024);
          if (!Alone && 2 * line < turn_lines) prefetch<2>(fetch + static_cast<size_t>(line) * 64);
        }
        add_products(k);
      }
      fetch += static_cast<size_t>(fetch_step);
      advance(unrolled);
    }
    for (; b != end; advance(1)) add_products(0);

    if (finish.residual != nullptr) {
      for_addresses<Rows, Vectors>(finish.residual, blocks.c_stride,
                                   [&](auto r, auto v, auto* at)
                                       HWY_ATTR { sums[r][v] = sums[r][v] + load(at); });
      blocks.finish.residual += Rows * blocks.c_stride;
    }
    clamp_block<Rows, Vectors>(finish, sums);
    float* const c = blocks.c;
    blocks.a += Rows * blocks.a_stride;
    blocks.c += Rows * blocks.c_stride;
    blocks.fetch = fetch;
    for_addresses<Rows, Vectors>(c, blocks.c_stride,
                                 [&](auto r, auto v, auto* at) HWY_ATTR { store(sums[r][v], at); });
  }
}

using Kernel = void (*)(Blocks&, int64_t);

/// Memory is fastest when several streams are read at once, and one or two rows leave registers for
/// the sums of several panels.
template <DType Type>
Kernel kernel_of_panels(int64_t rows, int64_t panels) {
  if (rows == 2) return &multiply<Type, true, 2, 2 * panel_vectors>;
  return panels == 2 ? &multiply<Type, true, 1, 2 * panel_vectors>
                     : &multiply<Type, true, 1, 4 * panel_vectors>;
}

/// Blocks that are not alone share more than `block_rows` evenly.
constexpr int64_t least_rows(bool alone) { return alone ? 1 : (block_rows + 1) / 2; }

/// For 16-bit weights there are only kernels of whole panels.
template <DType Type, bool Alone>
Kernel kernel_of(int64_t rows, int64_t vectors) {
  if (Alone && vectors > panel_vectors)
    return kernel_of_panels<Type>(rows, vectors / panel_vectors);
  constexpr int64_t heights = block_rows - least_rows(Alone) + 1;
  constexpr int64_t least_vectors = Type == DType::float32 ? 1 : panel_vectors;
  static constexpr auto table = []<int64_t... I>(std::integer_sequence<int64_t, I...>) {
    // NOLINTNEXTLINE(modernize-avoid-c-style-cast): it takes the enum argument for a cast.
    return std::array{
        &multiply<Type, Alone, I % heights + least_rows(Alone), I / heights + least_vectors>...};
  }(std::make_integer_sequence<int64_t, heights*(panel_vectors - least_vectors + 1)>{});
  return table[static_cast<size_t>((vectors - least_vectors) * heights + rows - least_rows(Alone))];
}

}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
