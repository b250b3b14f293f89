// Each group's weights are packed as panels a few vectors wide, in which a 32-bit lane holds four
// consecutive weights of one filter. Then come each filter's sum and its zero point, and whether
// any two neighbouring weights are large enough for their products to overflow 16 bits.
//
// Activations are made unsigned and weights signed, which is what VNNI multiplies, and zero points
// are taken out afterwards: sum (a - za)(b - zb) = sum a b - za sum (b - zb) - zb sum a.
#include "graph/kernels/integer_conv.hpp"

#include <bit>
#include <numeric>
#include <utility>

#include "graph/kernels/depthwise.hpp"
#include "graph/kernels/gemm.hpp"
#include "graph/kernels/vector_code.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/integer_conv.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/quantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

constexpr int64_t block_rows = 6;
constexpr int64_t panel_vectors = registers / 8;
constexpr int64_t panel = panel_vectors * lanes;

/// How the four products in a lane are taken.
enum class Method : uint8_t {
  vnni,
  /// In pairs of bytes, whose sums have 16 bits. It is only for weights that cannot overflow them.
  byte_pairs,
  /// A part at a time, each widened first. Activations are split into their parts once for a tile.
  widened,
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
using Int16s = hn::Repartition<int16_t, Floats>;
constexpr int parts = 2;
constexpr std::array methods{Method::vnni, Method::byte_pairs, Method::widened};

bool has_vnni() {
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
  } else if constexpr (M == Method::byte_pairs) {
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(product.raw)
        : "v"(a.raw), "v"(b.raw), "m"(ones));
  } else {
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(product.raw)
        : "v"(a.raw), "v"(b.raw));
  }
  return sum;
}
#else
constexpr int parts = 4;
constexpr std::array methods{Method::widened, Method::widened, Method::widened};

bool has_vnni() { return false; }

template <bool Signed>
HWY_INLINE IntVec part_of(IntVec bytes, int part) {
  const IntVec number = hn::ShiftRight<24>(hn::ShiftLeftSame(bytes, 8 * part));
  return Signed ? number : number & hn::Set(Int32s{}, 0xFF);
}

template <Method M>
HWY_INLINE IntVec add_products(IntVec sum, IntVec a, IntVec b) {
  return sum + a * b;
}
#endif

/// A few rows times one panel.
struct Block {
  const uint8_t* a;
  int64_t a_stride;
  const int32_t* b;
  int64_t quads;
  /// The rows' sums, one row after another.
  int32_t* sums;
  /// Memory to pull into the cache meanwhile: from byte `fetch`, and `fetch_step` for each quad.
  int64_t fetch;
  int64_t fetch_step;
};

template <Method M, int64_t Rows, int64_t Vectors>
void multiply(const Block& block) {
  constexpr int steps = M == Method::widened ? parts : 1;
  IntVec sums[Rows * Vectors];
#pragma GCC unroll 24
  for (IntVec& sum : sums) sum = hn::Zero(Int32s{});
  const int64_t stride = block.a_stride;
#pragma GCC unroll 4
  for (int step = 0; step < steps; ++step) {
    const uint8_t* a = block.a + step * (stride / steps);
    const int32_t* b = block.b;
    int64_t fetch = block.fetch;
    for (int64_t quad = 0; quad < block.quads; ++quad, a += 4, b += Vectors * lanes) {
      if (step == 0) prefetch<2>(block.b, std::exchange(fetch, fetch + block.fetch_step));
      IntVec weights[Vectors];
#pragma GCC unroll 4
      for (int64_t v = 0; v < Vectors; ++v) {
        weights[v] = hn::LoadU(Int32s{}, b + v * lanes);
        if (steps > 1) weights[v] = part_of<true>(weights[v], step);
        if (step == 0 && v * lanes % 16 == 0) prefetch<1>(b + v * lanes, 1024);
      }
#pragma GCC unroll 8
      for (int64_t r = 0; r < Rows; ++r) {
        int32_t four = 0;
        std::memcpy(&four, a + r * stride, sizeof(four));
        const IntVec factor = hn::Set(Int32s{}, four);
#pragma GCC unroll 4
        for (int64_t v = 0; v < Vectors; ++v) {
          sums[r * Vectors + v] = add_products<M>(sums[r * Vectors + v], factor, weights[v]);
        }
      }
    }
  }
  int32_t* const out = block.sums;
#pragma GCC unroll 24
  for (int64_t i = 0; i < Rows * Vectors; ++i) hn::StoreU(sums[i], Int32s{}, out + i * lanes);
}

template <Method M, int64_t... I>
constexpr auto make_kernels(std::integer_sequence<int64_t, I...> /*indices*/) {
  // NOLINTNEXTLINE(modernize-avoid-c-style-cast): it takes the enum argument for a cast.
  return std::array{&multiply<M, I % block_rows + 1, I / block_rows + 1>...};
}

/// By method, and then by vectors and rows.
constexpr auto sizes = std::make_integer_sequence<int64_t, block_rows * panel_vectors>{};
constexpr std::array kernels{make_kernels<methods[0]>(sizes), make_kernels<methods[1]>(sizes),
                             make_kernels<methods[2]>(sizes)};

/// Where the parts of a group's packed weights are.
struct Packing {
  int64_t quads;
  int64_t width;

  Packing(int64_t k, int64_t n) : quads(ceil_div(k, 4)), width(round_up(n, lanes)) {}
  [[nodiscard]] int64_t sums() const { return quads * width; }
  [[nodiscard]] int64_t zeros() const { return sums() + width; }
  [[nodiscard]] int64_t overflows() const { return zeros() + width; }
  [[nodiscard]] int64_t words() const { return overflows() + lanes; }
};

int64_t count_words(const IntegerFilters& w) {
  return w.groups * Packing(w.depth * w.taps, w.filters / w.groups).words();
}

void pack_filters(const IntegerFilters w, int32_t* packed) {
  const int64_t n = w.filters / w.groups;
  const Packing packing(w.depth * w.taps, n);
  const int flip = w.is_signed ? 0 : 0x80;
  std::fill_n(packed, count_words(w), 0);
  for (int64_t filter = 0; filter < w.filters; ++filter) {
    int32_t* const group = packed + filter / n * packing.words();
    const int64_t column = filter % n;
    const int64_t first = column / panel * panel;
    const int64_t width = std::min(panel, packing.width - first);
    auto* const bytes = reinterpret_cast<int8_t*>(group + first * packing.quads + column - first);
    const int32_t zero = w.zeros[filter] - flip;
    int64_t sum = 0;
    // Channels are the innermost axis, as they are in a gathered window.
    for (int64_t tap = 0, k = 0; tap < w.taps; ++tap) {
      const uint8_t* from = w.data + filter * w.filter_stride + tap;
      for (int64_t channel = 0; channel < w.depth; ++channel, ++k) {
        const auto weight = static_cast<int8_t>(from[channel * w.depth_stride] ^ flip);
        bytes[(k & ~3) * width + (k & 3)] = weight;
        sum += weight - zero;
        const int pair = k % 2 == 1 ? weight + bytes[(k & ~3) * width + (k & 2)] : 0;
        if (std::abs(pair) * UINT8_MAX > INT16_MAX) group[packing.overflows()] = 1;
      }
    }
    group[packing.sums() + column] = static_cast<int32_t>(sum);
    group[packing.zeros() + column] = zero;
  }
}

/// Some output pixels and channels of one group.
class Tile {
 public:
  static constexpr int64_t max_rows = 96;

  Tile(const IntegerConv& problem, int64_t group, const GemmTiles::Tile& tile, Scratch& scratch)
      : p_(problem),
        tile_(tile),
        channels_(p_.geometry.in_channels / p_.groups),
        k_(p_.geometry.taps() * channels_),
        first_channel_(group * (p_.geometry.out_channels / p_.groups)),
        packing_(k_, p_.geometry.out_channels / p_.groups),
        weights_(p_.packed_weights + group * packing_.words()),
        method_(choose_method()) {
    const auto pointwise = [](const Geometry::Axis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.in == axis.out;
    };
    const uint8_t* in = p_.in + group * channels_;
    // Room for gathered rows, and then for their parts.
    const int64_t row_bytes = round_up(k_, 64) | 64;
    auto* const room =
        reinterpret_cast<uint8_t*>(scratch.floats(tile.rows * row_bytes * (1 + parts) / 4));
    if (!p_.input.is_signed && k_ % 4 == 0 && std::ranges::all_of(p_.geometry.axes, pointwise)) {
      a_stride_ = p_.geometry.in_channels;
      a_ = in + tile.row * a_stride_;
    } else {
      a_stride_ = row_bytes;
      a_ = gather(in, room);
    }
    const int32_t* zeros = weights_ + packing_.zeros() + tile.column;
    has_zeros_ = std::reduce(zeros, zeros + tile.columns, 0, std::bit_or<>()) != 0;
    for (int64_t row = 0; has_zeros_ && row < tile.rows; ++row) {
      uint32_t sum = 0;
      for (int64_t i = 0; i < k_; ++i) sum += a_[row * a_stride_ + i];
      row_sums_[row] = static_cast<int32_t>(sum);
    }
    if (method_ == Method::widened) split(room + tile.rows * row_bytes, row_bytes);
  }

  void run() const {
    const auto& table = kernels[static_cast<size_t>(method_)];
    const int64_t blocks = ceil_div(tile_.rows, block_rows);
    HWY_ALIGN int32_t sums[block_rows * panel];
    for (int64_t column = tile_.column; column < tile_.column + tile_.columns; column += panel) {
      const int64_t columns = std::min(panel, tile_.column + tile_.columns - column);
      const int64_t vectors = ceil_div(columns, lanes);
      // Each block of rows fetches its share of the next panel.
      Block block{.a_stride = a_stride_,
                  .b = weights_ + column * packing_.quads,
                  .quads = packing_.quads,
                  .sums = sums,
                  .fetch = vectors * lanes * packing_.quads * 4,
                  .fetch_step = std::min<int64_t>(ceil_div(panel * 4, blocks), 64)};
      const int64_t short_rows = tile_.rows / blocks;
      const int64_t long_blocks = tile_.rows % blocks;
      for (int64_t index = 0, row = 0; index < blocks; ++index) {
        const int64_t rows = short_rows + (index < long_blocks ? 1 : 0);
        block.a = a_ + row * a_stride_;
        table[static_cast<size_t>((vectors - 1) * block_rows + rows - 1)](block);
        columns == panel ? finish(sums, row, rows, column, panel)
                         : finish(sums, row, rows, column, columns);
        block.fetch += block.fetch_step * block.quads;
        row += rows;
      }
    }
  }

 private:
  [[nodiscard]] Method choose_method() const {
    if (p_.allows_vnni && has_vnni()) return Method::vnni;
    return weights_[packing_.overflows()] == 0 ? methods[1] : Method::widened;
  }

  /// Rewrites each row as its parts, `part_bytes` apart.
  void split(uint8_t* to, int64_t part_bytes) {
    for (int64_t row = 0; row < tile_.rows; ++row) {
      const auto* from = reinterpret_cast<const float*>(a_ + row * a_stride_);
      for (int64_t quad = 0; quad < packing_.quads; quad += lanes) {
        const IntVec bytes = hn::BitCast(Int32s{}, load(from + quad, packing_.quads - quad));
        for (int part = 0; part < parts; ++part) {
          auto* const words = reinterpret_cast<int32_t*>(to + (row * parts + part) * part_bytes);
          hn::StoreU(part_of<false>(bytes, part), Int32s{}, words + quad);
        }
      }
    }
    a_ = to;
    a_stride_ = parts * part_bytes;
  }

  /// Writes each pixel's window as a row of unsigned bytes, with the zero point for padding.
  const uint8_t* gather(const uint8_t* in, uint8_t* rows) const {
    const Geometry g = p_.geometry;
    const int64_t channels = channels_;
    const int64_t step = g.axes[2].dilation * g.in_channels;
    const uint8_t flip = p_.input.flip();
    const auto zero = static_cast<uint8_t>(p_.input.zero);
    auto cursor = g.cursor_at(tile_.row);
    for (int64_t i = 0; i < tile_.rows; ++i, g.advance(cursor)) {
      uint8_t* const row = rows + i * a_stride_;
      uint8_t* end = row;
      g.for_window_rows(cursor, [&](int64_t tap, int64_t pixel, int64_t n) {
        std::fill(end, row + tap * channels, zero);
        end = row + tap * channels;
        const int64_t run = step == channels ? n : 1;
        for (int64_t t = 0; t < n; t += run) {
          end = std::copy_n(in + pixel * g.in_channels + t * step, run * channels, end);
        }
      });
      std::fill(end, row + k_, zero);
    }
    const int64_t count = flip == 0 ? 0 : tile_.rows * a_stride_;
    for (int64_t i = 0; i < count; ++i) rows[i] ^= flip;
    return rows;
  }

  /// Turns a block's sums into its part of the output.
  HWY_INLINE void finish(const int32_t* sums, int64_t row, int64_t rows, int64_t column,
                         int64_t columns) const {
    const int64_t width = round_up(columns, lanes);
    const int64_t stride = p_.geometry.out_channels;
    const int64_t channel = first_channel_ + column;
    const int64_t offset = (tile_.row + row) * stride + channel;
    const Finish terms = p_.finish.from(offset, channel);
    const bool staged = p_.output || terms.activation != nullptr;
    const bool has_zeros = has_zeros_;
    const float* const scales = p_.scales;
    HWY_ALIGN float stage[block_rows * panel];
    float* const to = staged ? stage : static_cast<float*>(p_.out) + offset;
    const int64_t to_stride = staged ? width : stride;
    for (int64_t at = 0; at < columns; at += lanes) {
      const int64_t n = columns % lanes == 0 ? lanes : columns - at;
      const IntVec zeros = hn::LoadU(Int32s{}, weights_ + packing_.zeros() + column + at);
      const IntVec excess = hn::LoadU(Int32s{}, weights_ + packing_.sums() + column + at) *
                            hn::Set(Int32s{}, p_.input.zero + p_.input.flip());
      const Vec scale =
          scales != nullptr ? load(scales + channel + at, n) * splat(p_.input.scale) : splat(0);
      for (int64_t r = 0; r < rows; ++r) {
        IntVec sum = hn::Load(Int32s{}, sums + r * width + at) - excess;
        if (has_zeros) sum = sum - zeros * hn::Set(Int32s{}, row_sums_[row + r]);
        const Vec result = scales == nullptr
                               ? hn::BitCast(Floats{}, sum)
                               : clamp(terms, add_terms(terms, hn::ConvertTo(Floats{}, sum) * scale,
                                                        r * stride + at, at, n));
        store(result, to + r * to_stride + at, staged ? lanes : n);
      }
    }
    if (!staged) return;
    if (terms.activation != nullptr) terms.activation->apply(stage, 1, rows * width, 0);
    if (p_.output) {
      const ByteCodec codec(*p_.output);
      auto* const out = static_cast<uint8_t*>(p_.out) + offset;
      for (int64_t r = 0; r < rows; ++r)
        codec.write_all(stage + r * width, out + r * stride, columns);
      return;
    }
    float* const out = static_cast<float*>(p_.out) + offset;
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t at = 0; at < columns; at += lanes) {
        store(load(stage + r * width + at), out + r * stride + at, columns - at);
      }
    }
  }

  const IntegerConv& p_;
  GemmTiles::Tile tile_;
  int64_t channels_;
  int64_t k_;
  int64_t first_channel_;
  Packing packing_;
  const int32_t* weights_;
  Method method_;
  const uint8_t* a_;
  int64_t a_stride_;
  bool has_zeros_;
  int32_t row_sums_[max_rows];
};

void convolve(const IntegerConv& p, Workers& workers) {
  const Geometry& g = p.geometry;
  const int64_t m = g.out_pixels();
  const int64_t n = g.out_channels / p.groups;
  const double ns = gemm_ns(m, n, g.taps() * g.in_channels) / 4 +
                    static_cast<double>(m) * static_cast<double>(g.out_channels) * 0.1;
  // A worker that keeps to its own rows finds them in its cache, and reads all the weights.
  const int64_t wanted = ns < Workers::shared_ns ? 1 : workers.count();
  const bool by_rows = m >= 32 * wanted || n <= panel;
  const int64_t row_parts =
      std::min(m, round_up(ceil_div(m, Tile::max_rows), by_rows ? wanted : 1));
  const int64_t panels = ceil_div(n, panel);
  const auto milliseconds = static_cast<int64_t>(ns / 1e6);
  const int64_t column_parts =
      std::min(panels, std::max(by_rows ? 1 : wanted, milliseconds / row_parts));
  workers.parallel_for(row_parts * column_parts, ns, [&](int64_t index, Scratch& scratch) HWY_ATTR {
    const auto row = [&](int64_t next) {
      return Workers::share(m, row_parts, index / column_parts + next);
    };
    const auto column = [&](int64_t next) {
      return std::min(n, Workers::share(panels, column_parts, index % column_parts + next) * panel);
    };
    for (int64_t group = 0; group < p.groups; ++group) {
      Tile(p, group, {row(0), row(1) - row(0), column(0), column(1) - column(0)}, scratch).run();
    }
  });
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(count_words);
HWY_EXPORT(pack_filters);
HWY_EXPORT(convolve);

int64_t IntegerFilters::packed_words() const {
  return as_floats ? filters * taps : HWY_DYNAMIC_DISPATCH(count_words)(*this);
}

void IntegerFilters::pack(int32_t* packed) const {
  if (!as_floats) return HWY_DYNAMIC_DISPATCH(pack_filters)(*this, packed);
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t filter = 0; filter < filters; ++filter) {
      float weight = 0;
      dequantize(data + filter * filter_stride + tap, &weight, 1, {1, zeros[filter], is_signed});
      *packed++ = std::bit_cast<int32_t>(weight);
    }
  }
}

void integer_conv(const IntegerConv& p, Workers& workers) {
  if (!p.as_floats) return HWY_DYNAMIC_DISPATCH(convolve)(p, workers);
  depthwise_of_bytes(
      {p.geometry, p.groups, nullptr, reinterpret_cast<const float*>(p.packed_weights),
       static_cast<float*>(p.out), p.finish},
      {p.in, p.input, p.scales, static_cast<uint8_t*>(p.out), p.output}, workers);
}

}  // namespace troupe
#endif
