// Each group's weights are packed as panels a few vectors wide, in which a 32-bit lane holds four
// consecutive weights of one filter. Then come each filter's sum and its zero point. Then, for each
// span of each panel, is the greatest squared length of the weights in half a lane, or a mark that
// two neighbours' products could overflow 16 bits. The number of marks stands before them. Last are
// the sums of those weights.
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

#include "graph/kernels/integer_block-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

using namespace integers;

/// Where the parts of a group's packed weights are.
struct Packing {
  int64_t quads;
  int64_t width;

  Packing(int64_t k, int64_t n) : quads(round_up(k, 8) / 4), width(round_up(n, lanes)) {}
  [[nodiscard]] int64_t sums() const { return quads * width; }
  [[nodiscard]] int64_t zeros() const { return sums() + width; }
  [[nodiscard]] int64_t overflows() const { return zeros() + width; }
  [[nodiscard]] int64_t spans() const { return ceil_div(quads, span_quads); }
  [[nodiscard]] int64_t lengths(int64_t column) const {
    return overflows() + 1 + column / panel * spans();
  }
  [[nodiscard]] int64_t span_sums(int64_t column) const {
    return round_up(lengths(round_up(width, panel)), lanes) + column / panel * panel * spans();
  }
  [[nodiscard]] int64_t words() const { return span_sums(round_up(width, panel)); }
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
    int32_t* const lengths = group + packing.lengths(column);
    int32_t* const span_sums = group + packing.span_sums(column) + column - first;
    std::array<int16_t, 2> halves{};
    std::array<int32_t, 2> squares{};
    // Channels are the innermost axis, as they are in a gathered window.
    for (int64_t tap = 0, k = 0; tap < w.taps; ++tap) {
      const uint8_t* from = w.data + filter * w.filter_stride + tap;
      for (int64_t channel = 0; channel < w.depth; ++channel, ++k) {
        const auto weight = static_cast<int8_t>(from[channel * w.depth_stride] ^ flip);
        bytes[(k & ~3) * width + (k & 3)] = weight;
        sum += weight - zero;
        const int pair = k % 2 == 1 ? weight + bytes[(k & ~3) * width + (k & 2)] : 0;
        if (k % (4 * span_quads) == 0) {
          squares = {};
          halves = {};
        }
        int32_t& length = lengths[k / (4 * span_quads)];
        length = std::max(length, squares[k & 2 ? 1 : 0] += weight * weight);
        halves[k & 2 ? 1 : 0] = static_cast<int16_t>(halves[k & 2 ? 1 : 0] + weight);
        span_sums[k / (4 * span_quads) * panel] = std::bit_cast<int32_t>(halves);
        if (std::abs(pair) * UINT8_MAX > INT16_MAX && length != overflowing) {
          length = overflowing;
          ++group[packing.overflows()];
        }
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
    const int64_t row_words = tile.rows * row_bytes * (1 + parts) / 4;
    auto* const words =
        reinterpret_cast<int32_t*>(scratch.floats(row_words + blocks() * packing_.spans()));
    auto* const room = reinterpret_cast<uint8_t*>(words);
    a_lengths_ = words + row_words;
    if (!p_.input.is_signed && k_ % 8 == 0 && std::ranges::all_of(p_.geometry.axes, pointwise)) {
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
    if (method_ == Method::spans) measure_rows();
  }

  HWY_FLATTEN void run() const {
    const auto& table = kernels[static_cast<size_t>(method_)];
    const int64_t blocks = this->blocks();
    int64_t activated = tile_.column;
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
                  .fetch_step = std::min<int64_t>(ceil_div(panel * 4, blocks), 64),
                  .zero = zero(),
                  .a_lengths = a_lengths_,
                  .b_lengths = weights_ + packing_.lengths(column),
                  .b_sums = weights_ + packing_.span_sums(column)};
      const int64_t short_rows = tile_.rows / blocks;
      const int64_t long_blocks = tile_.rows % blocks;
      for (int64_t index = 0, row = 0; index < blocks; ++index) {
        const int64_t rows = short_rows + (index < long_blocks ? 1 : 0);
        block.a = a_ + row * a_stride_;
        table[static_cast<size_t>((vectors - 1) * block_rows + rows - 1)](block);
        columns == panel ? finish(sums, row, rows, column, panel)
                         : finish(sums, row, rows, column, columns);
        block.fetch += block.fetch_step * block.quads;
        block.a_lengths += packing_.spans();
        row += rows;
      }
      // An activation wants rows that are long, but still in the cache.
      const int64_t end = column + columns;
      if (end == tile_.column + tile_.columns || end - activated >= 12 * panel) {
        activate(std::exchange(activated, end), end);
      }
    }
  }

 private:
  [[nodiscard]] Method choose_method() const {
    if (p_.allows_vnni && has_vnni()) return Method::vnni;
    const int64_t overflows = weights_[packing_.overflows()];
    // Measuring the rows must be small beside the product.
    const bool large =
        tile_.rows > block_rows && tile_.columns >= 4 * panel && k_ >= 4 * span_quads;
    if (large && 2 * overflows < packing_.spans() * ceil_div(packing_.width, panel)) {
      return methods[static_cast<size_t>(Method::spans)];
    }
    return overflows == 0 ? methods[static_cast<size_t>(Method::byte_pairs)] : Method::widened;
  }

  [[nodiscard]] int64_t blocks() const { return ceil_div(tile_.rows, block_rows); }
  /// The zero point of the activations once they are unsigned.
  [[nodiscard]] int32_t zero() const { return p_.input.zero + p_.input.flip(); }

  HWY_FLATTEN void measure_rows() {
    int32_t* length = a_lengths_;
    for (int64_t block = 0; block < blocks(); ++block) {
      const int64_t first = Workers::share(tile_.rows, blocks(), block);
      const int64_t last = Workers::share(tile_.rows, blocks(), block + 1);
      for (int64_t quad = 0; quad < packing_.quads; quad += span_quads, ++length) {
        const int64_t quads = std::min(span_quads, packing_.quads - quad);
        *length = 0;
        for (int64_t row = first; row < last; ++row) {
          *length =
              std::max(*length, squared_length(a_ + row * a_stride_ + quad * 4, quads, zero()));
        }
      }
    }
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
      std::fill(end, row + packing_.quads * 4, zero);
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
    const bool staged = p_.output.has_value();
    const bool has_zeros = has_zeros_;
    const float* const scales = p_.scales;
    const bool plain = !has_zeros && scales != nullptr && terms.residual == nullptr &&
                       terms.low == -INFINITY && terms.high == INFINITY;
    HWY_ALIGN float stage[block_rows * panel];
    float* const to = staged ? stage : static_cast<float*>(p_.out) + offset;
    const int64_t to_stride = staged ? width : stride;
    for (int64_t at = 0; at < columns; at += lanes) {
      const int64_t n = columns % lanes == 0 ? lanes : columns - at;
      const IntVec zeros = hn::LoadU(Int32s{}, weights_ + packing_.zeros() + column + at);
      const IntVec excess = (method_ == Method::spans
                                 ? zeros * hn::Set(Int32s{}, static_cast<int32_t>(-k_))
                                 : hn::LoadU(Int32s{}, weights_ + packing_.sums() + column + at)) *
                            hn::Set(Int32s{}, zero());
      const Vec scale =
          scales != nullptr ? load(scales + channel + at, n) * splat(p_.input.scale) : splat(0);
      const Vec bias = terms.bias != nullptr ? load(terms.bias + at, n) : splat(0);
      const auto for_rows = [&](const auto& convert) HWY_ATTR {
#pragma GCC unroll 6
        for (int64_t r = 0; r < rows; ++r) {
          const IntVec sum = hn::Load(Int32s{}, sums + r * width + at) - excess;
          store(convert(sum, r), to + r * to_stride + at, staged ? lanes : n);
        }
      };
      const auto real = [&](IntVec sum, int64_t)
                            HWY_ATTR { return hn::ConvertTo(Floats{}, sum) * scale + bias; };
      if (plain) {
        for_rows(real);
        continue;
      }
      for_rows([&](IntVec sum, int64_t r) HWY_ATTR {
        if (has_zeros) sum = sum - zeros * hn::Set(Int32s{}, row_sums_[row + r]);
        if (scales == nullptr) return hn::BitCast(Floats{}, sum);
        const Vec x = real(sum, r);
        return clamp(terms,
                     terms.residual != nullptr ? x + load(terms.residual + r * stride + at, n) : x);
      });
    }
    if (!staged) return;
    if (terms.activation != nullptr) terms.activation->apply(stage, 1, rows * width, 0);
    const ByteCodec codec(*p_.output);
    auto* const out = static_cast<uint8_t*>(p_.out) + offset;
    for (int64_t r = 0; r < rows; ++r)
      codec.write_all(stage + r * width, out + r * stride, columns);
  }

  /// Applies the activation to columns of a float32 output.
  void activate(int64_t first, int64_t last) const {
    if (p_.output || p_.finish.activation == nullptr) return;
    const int64_t stride = p_.geometry.out_channels;
    float* const out = static_cast<float*>(p_.out) + tile_.row * stride + first_channel_ + first;
    p_.finish.activation->apply(out, tile_.rows, last - first, stride);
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
  int32_t* a_lengths_;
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
  const int64_t even_parts =
      std::min(panels, std::max(by_rows ? 1 : wanted, milliseconds / row_parts));
  // A last quarter is left for a worker that is faster to take. More parts cost more to set up.
  const bool has_tail = even_parts == 1 && wanted > 1 && panels >= 16;
  const int64_t column_parts = has_tail ? 2 : even_parts;
  workers.parallel_for(row_parts * column_parts, ns, [&](int64_t index, Scratch& scratch) HWY_ATTR {
    const auto row = [&](int64_t next) {
      return Workers::share(m, row_parts, index / column_parts + next);
    };
    const auto column = [&](int64_t next) {
      const int64_t part = index % column_parts + next;
      return std::min(n,
                      panel * (has_tail && part == 1 ? panels * 3 / 4
                                                     : Workers::share(panels, column_parts, part)));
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
