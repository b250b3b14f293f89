// A row at a time, each factor that is not zero is multiplied by a strip of a few panels. No weight
// stays in a register, so the strip is taken in steps along k that stay in the L1 cache.
#include "graph/kernels/gemm_sparse.hpp"

#include <bit>
#include <span>
#include <utility>

#include "graph/kernels/gemm_slices.hpp"
#include "graph/kernels/vector_code.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/gemm_sparse.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/block-inl.hpp"
#include "graph/kernels/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// Eight sums hide the latency of a multiply-add.
constexpr int64_t strip_panels = 8 / panel_vectors;
constexpr int64_t strip = strip_panels * panel;
/// A step has a bit for each k, and its weights take at most 16 KiB.
constexpr int64_t step_depth = std::min<int64_t>(64, 4096 / strip);
constexpr int64_t max_rows = 192;

/// A bit for each of a step's factors that is not zero, of which there are at most `count`.
HWY_INLINE uint64_t find_factors(const float* a, int64_t count) {
  uint64_t zeros = 0;
  const auto find = [&](int64_t at, int64_t n) HWY_ATTR {
    std::array<uint8_t, 8> bits{};
    hn::StoreMaskBits(Floats{}, load(a + at, n) == splat(0), bits.data());
    zeros |= (bits[0] | uint64_t{bits[1]} << 8U) << at;
  };
  if (count < step_depth) {
    for_vectors(count, find);
  } else {
    for_block<1, step_depth / lanes>([&](int64_t, int64_t v) HWY_ATTR { find(v * lanes, lanes); });
  }
  return ~zeros & UINT64_MAX >> (64 - std::min(count, step_depth));
}

/// All rows times one step of one strip.
struct Step {
  /// For each row.
  std::span<const uint64_t> factors;
  const float* a;
  int64_t a_stride;
  const float* b;
  /// From one panel to the next.
  int64_t b_stride;
  /// The sums so far.
  const float* from;
  int64_t from_stride;
  float* to;
  int64_t to_stride;
  /// Its bias and activation are not used.
  Finish finish;
  /// The weights of the next step, of which the rows `wanted` are fetched meanwhile.
  const float* next;
  uint64_t wanted;
};

template <DType Type, int64_t Panels, bool Last>
HWY_FLATTEN void multiply_step(const Step& given) {
  constexpr int64_t vectors = Panels * panel_vectors;
  constexpr int64_t row_words = Type == DType::float32 ? panel : panel / 2;
  Step s = given;
  const float* panels[Panels];
  for_block<1, Panels>([&](int64_t, int64_t p) { panels[p] = opaque(s.b + p * s.b_stride); });
  const int64_t fetches = ceil_div(int64_t{std::popcount(s.wanted)}, std::ssize(s.factors));
  for (uint64_t left : s.factors) {
    for (int64_t i = 0; i < fetches && s.wanted != 0; ++i, s.wanted &= s.wanted - 1) {
      const int64_t ahead = (s.next - s.b + std::countr_zero(s.wanted) * row_words) * 4;
      for_block<Panels, ceil_div(row_words, 16)>(
          [&](int64_t p, int64_t line) { prefetch<2>(panels[p], ahead + line * 64); });
    }
    Vec sums[1][vectors];
    for_block<1, vectors>([&](int64_t, int64_t v)
                              HWY_ATTR { sums[0][v] = load(s.from + v * lanes); });
    for (; left != 0; left &= left - 1) {
      const int64_t k = std::countr_zero(left);
      const Vec factor = splat(s.a[k]);
      for_block<Panels, panel_vectors>([&](int64_t p, int64_t v) HWY_ATTR {
        Vec& sum = sums[0][p * panel_vectors + v];
        sum = hn::MulAdd(factor, load_packed<Type>(panels[p] + k * row_words, v), sum);
      });
    }
    if (Last && s.finish.residual != nullptr) {
      for_block<1, vectors>([&](int64_t, int64_t v) HWY_ATTR {
        sums[0][v] = sums[0][v] + load(s.finish.residual + v * lanes);
      });
      s.finish.residual += s.to_stride;
    }
    if (Last) clamp_block<1, vectors>(s.finish, sums);
    for_block<1, vectors>([&](int64_t, int64_t v)
                              HWY_ATTR { store(sums[0][v], s.to + v * lanes); });
    s.a += s.a_stride;
    s.from += s.from_stride;
    s.to += s.to_stride;
  }
}

template <DType Type>
void multiply_step(const Step& step, int64_t panels, bool last) {
  static constexpr auto table = []<int64_t... I>(std::integer_sequence<int64_t, I...>) {
    return std::array<void (*)(const Step&), sizeof...(I)>{
        &multiply_step<Type, I / 2 + 1, I % 2 == 1>...};
  }(std::make_integer_sequence<int64_t, 2 * strip_panels>{});
  table[static_cast<size_t>(2 * (panels - 1) + (last ? 1 : 0))](step);
}

/// One slice of a product of whole panels and at most `max_rows`.
HWY_FLATTEN void multiply_slice(const Gemm& g, const Slice& slice) {
  constexpr int64_t max_steps = Slice::max_depth / step_depth;
  const int64_t steps = ceil_div(slice.depth, step_depth);
  uint64_t factors[max_steps][max_rows];
  uint64_t used[max_steps]{};
  for (int64_t row = 0; row < g.m; ++row) {
    const float* const a = g.a + row * g.a_stride + slice.k;
    for (int64_t i = 0; i < steps; ++i) {
      factors[i][row] = find_factors(a + i * step_depth, slice.depth - i * step_depth);
      used[i] |= factors[i][row];
    }
  }
  const auto multiply = g.b_type == DType::float32    ? multiply_step<DType::float32>
                        : g.b_type == DType::bfloat16 ? multiply_step<DType::bfloat16>
                                                      : multiply_step<DType::float16>;
  const int64_t row_words = g.b_type == DType::float32 ? panel : panel / 2;
  const int64_t panels = g.n / panel;
  const int64_t strips = ceil_div(panels, strip_panels);
  HWY_ALIGN static constexpr float zeros[strip]{};
  HWY_ALIGN float sums[max_rows * strip];
  const float* const weights = g.packed_b + slice.k * row_words;
  const float* const later = slice.is_last(g) ? g.upcoming : weights + slice.depth * row_words;
  for (int64_t index = 0; index < strips; ++index) {
    const int64_t first = Workers::share(panels, strips, index);
    const int64_t last = Workers::share(panels, strips, index + 1);
    const int64_t column = first * panel;
    const int64_t width = (last - first) * panel;
    const Finish finish = slice.finish(g, column, column);
    Step step{.a = g.a + slice.k,
              .a_stride = g.a_stride,
              .b = weights + first * g.k * row_words,
              .b_stride = g.k * row_words,
              .from = finish.bias != nullptr ? finish.bias : zeros,
              .to = sums,
              .to_stride = width};
    for (int64_t i = 0; i < steps; ++i) {
      step.factors = {factors[i], static_cast<size_t>(g.m)};
      if (i + 1 < steps) {
        step.next = step.b + step_depth * row_words;
        step.wanted = used[i + 1];
      } else {
        step.to = g.c + column;
        step.to_stride = g.c_stride;
        step.finish = finish;
        // Which rows of the later weights will be used is a guess.
        const float* const next = last < panels ? weights + last * step.b_stride : later;
        step.next = next != nullptr ? next : step.b;
        step.wanted = next != nullptr ? used[0] : 0;
      }
      multiply(step, last - first, i + 1 == steps);
      step.a += step_depth;
      step.b = step.next;
      step.from = sums;
      step.from_stride = width;
    }
    if (slice.is_last(g) && g.finish.activation != nullptr) {
      g.finish.activation->apply(g.c + column, g.m, width, g.c_stride);
    }
  }
}

/// Judges from one step each of some rows.
bool is_worthwhile(const Gemm& g, int64_t columns) {
  constexpr int64_t samples = 16;
  if (g.m * g.k * columns < 32768) return false;  // Looking would be a good part of the work.
  const int64_t depth = std::min(step_depth, g.k);
  int64_t found = 0;
  for (int64_t i = 0; i < samples; ++i) {
    const float* const row = g.a + i * 7 % samples * g.m / samples * g.a_stride;
    found += std::popcount(find_factors(row + (g.k - depth) * i / samples, depth));
  }
  // The costs are in vector multiply-adds. A factor takes as long in a narrow strip as in a whole
  // one, and a step ends in a branch that cannot be predicted.
  constexpr int64_t factor_cost = 9;
  constexpr int64_t step_cost = 120;
  return found * factor_cost + samples * step_cost <
         samples * depth * std::min(columns, strip) / lanes;
}

int64_t multiply_sparse(const Gemm& g) {
  const int64_t columns = g.n / panel * panel;
  if (!g.runs.empty() || !is_worthwhile(g, columns)) return 0;
  const Slices slices(g.k);
  const int64_t parts = ceil_div(g.m, max_rows);
  for (int64_t i = 0; i < slices.count(); ++i) {
    for (int64_t part = 0; part < parts; ++part) {
      const int64_t row = Workers::share(g.m, parts, part);
      multiply_slice(g.part(row, Workers::share(g.m, parts, part + 1) - row, 0, columns),
                     slices[i]);
    }
  }
  return columns;
}

bool check_finite(const float* weights, int64_t count) {
  // Only a finite number times zero is zero.
  Vec products = splat(0);
  for_vectors(count, [&](int64_t at, int64_t n) HWY_ATTR {
    products = hn::Or(products, load(weights + at, n) * splat(0));
  });
  return hn::AllTrue(Floats{}, products == splat(0));
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(multiply_sparse);
HWY_EXPORT(check_finite);

int64_t sparse_gemm(const Gemm& product) { return HWY_DYNAMIC_DISPATCH(multiply_sparse)(product); }

bool all_finite(const float* weights, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(check_finite)(weights, count);
}

}  // namespace troupe
#endif
