#include "graph/kernels/elementwise.hpp"

#include <boost/container/static_vector.hpp>
#include <cmath>
#include <numbers>

#include "graph/kernels/walk.hpp"
#include "graph/kernels/wide.hpp"
#include "memory/check.hpp"

namespace troupe {
namespace {

/// The elements that are computed at a time.
template <class T>
constexpr int64_t block_of = 4096 / sizeof(T);

std::byte* element(const Tensor& tensor, int64_t index) {
  return tensor.data() + static_cast<size_t>(index) * size_of(tensor.dtype());
}

template <class Out, class Wide, class Function>
void map(Out* out, const std::array<const Wide*, 3> in, int64_t n, const Function& function) {
  for (int64_t i = 0; i < n; ++i) {
    if constexpr (std::is_invocable_v<Function, Wide>) {
      out[i] = static_cast<Out>(function(in[0][i]));
    } else if constexpr (std::is_invocable_v<Function, Wide, Wide>) {
      out[i] = static_cast<Out>(function(in[0][i], in[1][i]));
    } else {
      out[i] = function(in[0][i], in[1][i], in[2][i]);
    }
  }
}

/// Signed overflow is undefined, so integers wrap as unsigned ones.
template <class Wide>
using Ring = std::conditional_t<std::is_same_v<Wide, int64_t>, uint64_t, Wide>;

template <class Wide>
Ring<Wide> ring(Wide x) {
  return static_cast<Ring<Wide>>(x);
}

template <class Wide>
Wide divide(Wide a, Wide b) {
  if constexpr (std::is_integral_v<Wide>) {
    if (b == 0) fail("integer division by zero");
    if (std::is_signed_v<Wide> && b == static_cast<Wide>(-1)) return static_cast<Wide>(-ring(a));
  }
  return static_cast<Wide>(a / b);
}

template <class Wide>
Wide remainder(Wide a, Wide b) {
  if constexpr (std::is_integral_v<Wide>) {
    return static_cast<Wide>(ring(a) - ring(divide(a, b)) * ring(b));
  } else {
    return std::fmod(a, b);
  }
}

template <class Wide>
Wide power(Wide base, Wide exponent) {
  if constexpr (std::is_integral_v<Wide>) {
    if (std::cmp_less(exponent, 0) && std::cmp_not_equal(base, -1)) return base == 1 ? 1 : 0;
    uint64_t result = 1;
    for (uint64_t square = ring(base), bits = ring(exponent); bits != 0; bits >>= 1U) {
      if ((bits & 1U) != 0) result *= square;
      square *= square;
    }
    return static_cast<Wide>(result);
  } else {
    return std::pow(base, exponent);
  }
}

template <class Wide>
void compute_real(Primitive primitive, Wide* out, const std::array<const Wide*, 3>& in, int64_t n) {
  const auto each = [&](const auto& function) { map(out, in, n, function); };
  switch (primitive) {
    case Primitive::sqrt: return each([](Wide x) { return std::sqrt(x); });
    case Primitive::exp: return each([](Wide x) { return std::exp(x); });
    case Primitive::log: return each([](Wide x) { return std::log(x); });
    case Primitive::sin: return each([](Wide x) { return std::sin(x); });
    case Primitive::cos: return each([](Wide x) { return std::cos(x); });
    case Primitive::log1p: return each([](Wide x) { return std::log1p(x); });
    case Primitive::tan: return each([](Wide x) { return std::tan(x); });
    case Primitive::asin: return each([](Wide x) { return std::asin(x); });
    case Primitive::acos: return each([](Wide x) { return std::acos(x); });
    case Primitive::atan: return each([](Wide x) { return std::atan(x); });
    case Primitive::sinh: return each([](Wide x) { return std::sinh(x); });
    case Primitive::cosh: return each([](Wide x) { return std::cosh(x); });
    case Primitive::asinh: return each([](Wide x) { return std::asinh(x); });
    case Primitive::acosh: return each([](Wide x) { return std::acosh(x); });
    case Primitive::atanh: return each([](Wide x) { return std::atanh(x); });
    case Primitive::tanh: return each([](Wide x) { return std::tanh(x); });
    case Primitive::erf: return each([](Wide x) { return std::erf(x); });
    case Primitive::floor: return each([](Wide x) { return std::floor(x); });
    case Primitive::ceil: return each([](Wide x) { return std::ceil(x); });
    case Primitive::round: return each([](Wide x) { return std::nearbyint(x); });
    case Primitive::sigmoid: return each([](Wide x) { return 1 / (1 + std::exp(-x)); });
    default:
      return each([](Wide x) { return x * std::erfc(-x / std::numbers::sqrt2_v<Wide>) / 2; });
  }
}

template <class Wide>
void compute_bits(Primitive primitive, Wide* out, const std::array<const Wide*, 3>& in, int64_t n) {
  const auto each = [&](const auto& function) { map(out, in, n, function); };
  switch (primitive) {
    case Primitive::bit_and: return each([](uint64_t a, uint64_t b) { return a & b; });
    case Primitive::bit_or: return each([](uint64_t a, uint64_t b) { return a | b; });
    case Primitive::bit_xor: return each([](uint64_t a, uint64_t b) { return a ^ b; });
    case Primitive::shift_left:
      return each([](uint64_t a, uint64_t b) { return b < 64 ? a << b : 0; });
    case Primitive::shift_right:
      return each([](uint64_t a, uint64_t b) { return b < 64 ? a >> b : 0; });
    default: fail("it needs floating-point inputs");
  }
}

constexpr bool is_comparison(Primitive primitive) {
  return primitive >= Primitive::equal && primitive <= Primitive::less_or_equal;
}

template <class Out, class Wide>
void compare(Primitive primitive, Out* out, const std::array<const Wide*, 3>& in, int64_t n) {
  const auto each = [&](const auto& holds) {
    map(out, in, n, [&](Wide a, Wide b) { return holds(a, b) ? Out{1} : Out{0}; });
  };
  if (primitive == Primitive::equal) return each(std::equal_to{});
  primitive == Primitive::less ? each(std::less{}) : each(std::less_equal{});
}

template <class Wide>
void compute(Primitive primitive, Wide* out, const std::array<const Wide*, 3>& in, int64_t n) {
  const auto each = [&](const auto& function) { map(out, in, n, function); };
  switch (primitive) {
    case Primitive::add: return each([](Wide a, Wide b) { return ring(a) + ring(b); });
    case Primitive::subtract: return each([](Wide a, Wide b) { return ring(a) - ring(b); });
    case Primitive::multiply: return each([](Wide a, Wide b) { return ring(a) * ring(b); });
    case Primitive::divide: return each([](Wide a, Wide b) { return divide(a, b); });
    case Primitive::power: return each([](Wide a, Wide b) { return power(a, b); });
    case Primitive::remainder: return each([](Wide a, Wide b) { return remainder(a, b); });
    case Primitive::modulo:
      return each([](Wide a, Wide b) {
        const Wide rest = remainder(a, b);
        return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
      });
    case Primitive::min: return each([&](Wide a, Wide b) { return b < a || is_nan(b) ? b : a; });
    case Primitive::max: return each([&](Wide a, Wide b) { return b > a || is_nan(b) ? b : a; });
    case Primitive::negate: return each([](Wide x) { return -ring(x); });
    case Primitive::abs: return each([](Wide x) { return x > 0 ? ring(x) : 0 - ring(x); });
    case Primitive::equal:
    case Primitive::less:
    case Primitive::less_or_equal: return compare(primitive, out, in, n);
    case Primitive::select: return each([](Wide c, Wide a, Wide b) { return c != 0 ? a : b; });
    default:
      if constexpr (std::is_floating_point_v<Wide>) {
        compute_real(primitive, out, in, n);
      } else {
        compute_bits(primitive, out, in, n);
      }
  }
}

/// Runs a formula a term at a time, on up to a block of elements.
template <class Wide>
class BlockRunner {
 public:
  static constexpr int64_t block = block_of<Wide>;

  BlockRunner(const Formula& formula, std::span<const Tensor* const> inputs, const Walk& walk,
              Scratch& scratch)
      : terms_(formula.terms),
        inputs_(inputs),
        walk_(walk),
        room_(reinterpret_cast<Wide*>(scratch.floats(std::ssize(terms_) * block_of<float>))) {
    for (size_t t = 0; t < terms_.size(); ++t) {
      values_[t] = room(t);
      if (terms_[t].primitive != Primitive::constant) continue;
      convert(DType::float64, &terms_[t].constant, dtype_of<Wide>, room(t), 1);
      std::fill_n(room(t), std::min(block, walk.size(0)), Wide{*room(t)});
    }
  }

  /// Computes the `n` elements that start `skip` into a run, and writes them from `index` on.
  void run(const Walk::Offsets& offsets, int64_t skip, int64_t n, const Tensor& out,
           int64_t index) {
    const bool direct = out.dtype() == dtype_of<Wide>;
    for (size_t t = 0; t < terms_.size(); ++t) {
      const auto& [primitive, operands, constant] = terms_[t];
      if (primitive == Primitive::input) {
        read(t, offsets[operands[0]], skip, n);
      } else if (primitive != Primitive::constant) {
        const std::array in{values_[operands[0]], values_[operands[1]], values_[operands[2]]};
        if (t + 1 == terms_.size() && out.dtype() == DType::boolean && is_comparison(primitive)) {
          return compare(primitive, out.data<uint8_t>() + index, in, n);
        }
        const bool last = direct && t + 1 == terms_.size();
        compute<Wide>(primitive, last ? out.data<Wide>() + index : room(t), in, n);
        if (last) return;
      }
    }
    cast(dtype_of<Wide>, values_[terms_.size() - 1], out.dtype(), element(out, index), n);
  }

 private:
  [[nodiscard]] Wide* room(size_t term) const { return room_ + term * block; }

  void read(size_t term, int64_t offset, int64_t skip, int64_t n) {
    const size_t i = terms_[term].operands[0];
    const Tensor& input = *inputs_[i];
    if (walk_.stride(0, i) == 0) {
      if (skip != 0) return;  // The run's first block has filled it.
      cast(input.dtype(), element(input, offset), dtype_of<Wide>, room(term), 1);
      std::fill_n(room(term), n, Wide{*room(term)});
    } else if (input.dtype() == dtype_of<Wide>) {
      values_[term] = input.data<Wide>() + offset + skip;
    } else {
      cast(input.dtype(), element(input, offset + skip), dtype_of<Wide>, room(term), n);
    }
  }

  std::span<const Formula::Term> terms_;
  std::span<const Tensor* const> inputs_;
  const Walk& walk_;
  Wide* room_;
  std::array<const Wide*, Formula::max_terms> values_;
};

template <class Wide>
void map_wide(const Formula& formula, std::span<const Tensor* const> inputs, const Tensor& out,
              const Walk& walk, Workers& workers) {
  workers.for_ranges(walk.count(), formula.ns(false), [&](auto first, auto last, Scratch& scratch) {
    constexpr int64_t block = block_of<Wide>;
    BlockRunner<Wide> runner(formula, inputs, walk, scratch);
    walk.for_runs(first, last, [&](const Walk::Offsets& offsets, int64_t index, int64_t count) {
      for (int64_t done = 0; done < count; done += block) {
        runner.run(offsets, done, std::min(block, count - done), out, index + done);
      }
    });
  });
}

/// Runs that are too short to fill vectors are first laid end to end, a block at a time.
void map_short_runs(const VectorCode& code, std::span<const Tensor* const> inputs,
                    const Tensor& out, const Walk& walk, int64_t first, int64_t last,
                    Scratch& scratch) {
  constexpr int64_t block = block_of<float>;
  float* const room = scratch.floats(std::ssize(inputs) * block);
  std::array<VectorCode::Input, Formula::max_inputs> operands;
  for (; first < last; first += block) {
    const int64_t end = std::min(first + block, last);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const float* in = inputs[i]->data<float>();
      const int64_t count = inputs[i]->count();
      operands[i] = {count == walk.count() ? in + first : in, count == 1};
      if (count == 1 || count == walk.count()) continue;
      float* laid = room + i * block;
      operands[i].data = laid;
      walk.for_runs(first, end,
                    [&, step = walk.stride(0, i)](const Walk::Offsets& at, int64_t, int64_t n) {
                      for (int64_t j = 0; j < n; ++j) *laid++ = in[at[i] + j * step];
                    });
    }
    code.run(operands.data(), out.data<float>() + first, end - first);
  }
}

/// Whether an input has the same run for all of the second axis, as a bias or a gate has.
bool repeats_run(const Walk& walk, size_t i) {
  return walk.stride(0, i) == 1 && walk.stride(1, i) == 0;
}

/// Whether there are many short runs, over which each input is dense, constant or repeats its run.
bool suits_repeated_runs(const Walk& walk, size_t inputs) {
  if (walk.size(0) > block_of<float> / 4 || walk.size(0) * walk.size(1) < 4 * block_of<float>)
    return false;
  for (size_t i = 0; i < inputs; ++i) {
    if (!repeats_run(walk, i) && walk.stride(1, i) != walk.stride(0, i) * walk.size(0))
      return false;
  }
  return true;
}

/// Writes a repeated run out to the length of a block, so that a block is one call.
void map_repeated_runs(const VectorCode& code, std::span<const Tensor* const> inputs,
                       const Tensor& out, const Walk& walk, int64_t first, int64_t last,
                       Scratch& scratch) {
  constexpr int64_t block = block_of<float>;
  const int64_t width = walk.size(0);
  const int64_t plane = width * walk.size(1);
  float* const room = scratch.floats(std::ssize(inputs) * 2 * block);
  std::array<VectorCode::Input, Formula::max_inputs> operands;
  while (first < last) {
    const int64_t start = first / plane * plane;
    const Walk::Offsets offsets = walk.offsets_at(start);
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (int64_t at = 0; repeats_run(walk, i) && at < block + width; at += width) {
        std::copy_n(inputs[i]->data<float>() + offsets[i], width, room + i * 2 * block + at);
      }
    }
    for (const int64_t end = std::min(start + plane, last); first < end;) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        const int64_t step = walk.stride(0, i);
        const float* own = inputs[i]->data<float>() + offsets[i];
        operands[i] = {repeats_run(walk, i) ? room + i * 2 * block + first % width
                                            : own + (first - start) * step,
                       step == 0};
      }
      const int64_t n = std::min(block, end - first);
      code.run(operands.data(), out.data<float>() + first, n);
      first += n;
    }
  }
}

void map_vectors(const VectorCode& code, double ns, std::span<const Tensor* const> inputs,
                 const Tensor& out, const Walk& walk, Workers& workers) {
  // Tiles are cut between groups, so that two workers never write to one cache line.
  constexpr int64_t group = 256;
  const bool repeats = suits_repeated_runs(walk, inputs.size());
  const bool is_short = !repeats && walk.size(0) < 16 && walk.size(1) > 1;
  const double group_ns = (ns + (is_short ? 1 : 0)) * group;
  workers.for_ranges(
      ceil_div(walk.count(), group), group_ns, [&](auto first, auto last, auto& scratch) {
        const int64_t end = std::min(last * group, walk.count());
        if (repeats) return map_repeated_runs(code, inputs, out, walk, first * group, end, scratch);
        if (is_short) return map_short_runs(code, inputs, out, walk, first * group, end, scratch);
        std::array<VectorCode::Input, Formula::max_inputs> operands;
        walk.for_runs(
            first * group, end, [&](const Walk::Offsets& offsets, int64_t index, int64_t n) {
              for (size_t i = 0; i < inputs.size(); ++i) {
                operands[i] = {inputs[i]->data<float>() + offsets[i], walk.stride(0, i) == 0};
              }
              code.run(operands.data(), out.data<float>() + index, n);
            });
      });
}

}  // namespace

void elementwise(const Formula& formula, const VectorCode* code,
                 std::span<const Tensor* const> inputs, const Tensor& out, Workers& workers) {
  if (formula.terms.size() == 1 && inputs.size() == 1) {
    const Tensor& in = *inputs[0];
    return workers.for_ranges(out.count(), 0.2, [&](int64_t first, int64_t last, Scratch&) {
      cast(in.dtype(), element(in, first), out.dtype(), element(out, first), last - first);
    });
  }
  boost::container::static_vector<Shape, Formula::max_inputs> strides;
  bool all_bool = true;
  bool fit_float32 = true;
  bool all_float32 = out.dtype() == DType::float32;
  bool any_floating = false;
  bool any_signed = false;
  for (const Tensor* input : inputs) {
    Shape padded;
    for (size_t axis = input->rank(); axis < out.rank(); ++axis) padded.push_back(1);
    for (const int64_t size : input->shape()) padded.push_back(size);
    strides.push_back(broadcast_strides(stored_shape(padded, out.layout()), out.rank()));
    if (input->dtype() != DType::float32) all_float32 = false;
    if (input->dtype() != DType::boolean) all_bool = false;
    if (input->dtype() != DType::boolean && input->dtype() != DType::float32) fit_float32 = false;
    if (is_floating(input->dtype())) {
      any_floating = true;
    } else if (is_integer(input->dtype()) && !is_unsigned(input->dtype())) {
      any_signed = true;
    }
  }
  const Walk walk(out.stored_shape(), {strides.data(), strides.size()});
  if (code != nullptr && all_float32) {
    map_vectors(*code, formula.ns(true), inputs, out, walk, workers);
  } else if (all_bool) {
    map_wide<uint8_t>(formula, inputs, out, walk, workers);
  } else if (fit_float32) {
    map_wide<float>(formula, inputs, out, walk, workers);
  } else if (any_floating) {
    map_wide<double>(formula, inputs, out, walk, workers);
  } else if (any_signed) {
    map_wide<int64_t>(formula, inputs, out, walk, workers);
  } else {
    map_wide<uint64_t>(formula, inputs, out, walk, workers);
  }
}

}  // namespace troupe
