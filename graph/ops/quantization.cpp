#include "graph/ops/quantization.hpp"

#include <cfloat>
#include <cmath>
#include <mutex>

namespace troupe {
namespace {

/// An estimate of the time to convert one element.
constexpr double element_ns = 0.15;

/// Calls `body(first, n, scratch)` on runs of whole cache lines that cover `count` elements.
template <class Body>
void for_lines(Workers& workers, int64_t count, double ns, const Body& body) {
  constexpr int64_t line = 64;
  workers.for_ranges(ceil_div(count, line), ns * line,
                     [&](int64_t first, int64_t last, Scratch& scratch) {
                       body(first * line, std::min(last * line, count) - first * line, scratch);
                     });
}

/// Its rule is silent on rows, as every row has a part in the scale of all the others.
struct DynamicQuantizeLinear final : Operator {
  void infer(Inference& in) const override {
    for (size_t i = 0; i < in.outputs.size(); ++i) {
      in.output(i) = Type::tensor(i == 1 ? DType::float32 : DType::uint8,
                                  i == 0 ? std::nullopt : std::optional(Dims{}));
    }
    in.require_float32(0);
    in.output().dims = in.dims(0);
    in.output().layout = in.input(0).layout;
  }

  void run(const Invocation& call) const override {
    const float* x = call.in(0).data<float>();
    const int64_t count = call.in(0).count();
    Extremes all;
    std::mutex mutex;
    for_lines(call.workers, count, 2 * element_ns, [&](int64_t first, int64_t n, Scratch&) {
      const Extremes part = extremes_of(x + first, n);
      const std::scoped_lock lock(mutex);
      all = {std::min(all.least, part.least), std::max(all.greatest, part.greatest)};
    });
    const float step = (all.greatest - all.least) / 255;
    Quantization q{.scale = step >= FLT_MIN ? step : 1};
    q.zero = static_cast<int32_t>(std::fmin(std::nearbyint(-all.least / q.scale), 255.0F));
    for_lines(call.workers, count, 2 * element_ns, [&](int64_t first, int64_t n, Scratch&) {
      quantize(x + first, call.out().data<uint8_t>() + first, n, q);
    });
    if (call.outputs.size() > 1) *call.out(1).data<float>() = q.scale;
    if (call.outputs.size() > 2) *call.out(2).data<uint8_t>() = static_cast<uint8_t>(q.zero);
  }
};

}  // namespace

void require_bytes(const Inference& in, size_t i) {
  if (!is_byte(in.dtype(i))) {
    fail("input {} is {}, but must be int8 or uint8", i + 1, describe(in.input(i)));
  }
}

Requantize::Requantize(AttributeReader& attributes, bool to_integers)
    : axis_(attributes.integer("axis", 1)), to_integers_(to_integers) {
  if (to_integers) attributes.flag("saturate");  // It concerns only float8.
}

void Requantize::infer(Inference& in) const {
  Type& out = in.output();
  out.dtype = to_integers_ ? (in.has(2) ? in.input(2).dtype : DType::uint8) : in.input(1).dtype;
  if (to_integers_) {
    if (in.has(2)) require_bytes(in, 2);
  } else {
    if (in.dtype(0) != DType::int32) require_bytes(in, 0);
    if (in.has(2)) in.require_same_dtype(0, 2);
  }
  if (!is_floating(in.dtype(1))) fail("the scale is {}", describe(in.input(1)));
  if (to_integers_) in.require_float32(0);
  in.require_float32(1);
  out.dims = in.dims(0);
  out.layout = in.input(0).layout;
  bool per_axis = false;
  for (size_t i = 1; i < in.inputs(); ++i) {
    if (!in.has(i)) continue;
    const Dim count = product(in.dims(i));
    per_axis = per_axis || count != 1;
    if (differ(count, 1) && (in.rank(i) != 1 || differ(count, in.dims(0)[axis(in.rank(0))]))) {
      fail("input {} is {}, which does not fit axis {} of {}", i + 1, describe(in.input(i)), axis_,
           describe(in.input(0)));
    }
  }
  in.keep_rows_unless([&](size_t input, size_t rows) {
    return input != 0 || (per_axis && rows == axis(in.rank(0)));
  });
}

void Requantize::run(const Invocation& call) const {
  const Tensor& x = call.in(0);
  const Tensor& out = call.out();
  const auto scales = call.in(1).to_vector<float>();
  const auto zeros = call.has(2) ? call.in(2).to_vector<int32_t>() : std::vector<int32_t>{0};
  const size_t channels = std::max(scales.size(), zeros.size());
  const int64_t inner = channels == 1 ? x.count() : x.shape().count(axis(x.rank()) + 1);
  const Tensor& integers = to_integers_ ? out : x;
  const Tensor& reals = to_integers_ ? x : out;

  const auto convert_run = [&](int64_t at, int64_t n, const Quantization& q) {
    float* numbers = reals.data<float>() + at;
    if (to_integers_) return quantize(numbers, integers.data<uint8_t>() + at, n, q);
    if (is_byte(x.dtype())) return dequantize(integers.data<uint8_t>() + at, numbers, n, q);
    std::transform(x.data<int32_t>() + at, x.data<int32_t>() + at + n, numbers,
                   [&](int64_t wide) { return static_cast<float>(wide - q.zero) * q.scale; });
  };
  for_lines(call.workers, x.count(), element_ns + 10 / static_cast<double>(inner),
            [&](int64_t first, int64_t count, Scratch&) {
              auto channel = static_cast<size_t>(first / inner) % channels;
              for (int64_t n = inner - first % inner; count > 0;
                   first += n, count -= n, n = inner) {
                n = std::min(n, count);
                convert_run(
                    first, n,
                    {scales[std::min(channel, scales.size() - 1)],
                     zeros[std::min(channel, zeros.size() - 1)], integers.dtype() == DType::int8});
                if (++channel == channels) channel = 0;
              }
            });
}

QuantizedElementwise::QuantizedElementwise(const Formula& formula, std::vector<Coding> inputs,
                                           Coding output)
    : Operator({.in_place = InputSet::all()}),
      code_(formula),
      ns_(formula.ns(true) + element_ns),
      inputs_(std::move(inputs)),
      output_(output) {}

void QuantizedElementwise::infer(Inference& in) const {
  in.output() = Type::tensor(DType::float32, in.dims(0));
  if (output_) in.output().dtype = output_->is_signed ? DType::int8 : DType::uint8;
  in.output().layout = in.input(0).layout;
}

void QuantizedElementwise::run(const Invocation& call) const {
  constexpr int64_t block = 1024;
  for_lines(call.workers, call.out().count(), ns_,
            [&](int64_t first, int64_t count, Scratch& scratch) {
              float* const buffers = scratch.floats(std::ssize(inputs_) * block);
              std::array<VectorCode::Input, Formula::max_inputs> operands{};
              for (int64_t at = first; at < first + count; at += block) {
                const int64_t n = std::min(block, first + count - at);
                for (size_t i = 0; i < inputs_.size(); ++i) {
                  float* buffer = buffers + static_cast<int64_t>(i) * block;
                  if (inputs_[i])
                    dequantize(call.in(i).data<uint8_t>() + at, buffer, n, *inputs_[i]);
                  operands[i].data = inputs_[i] ? buffer : call.in(i).data<float>() + at;
                }
                code_.run(operands.data(), output_ ? buffers : call.out().data<float>() + at, n);
                if (output_) quantize(buffers, call.out().data<uint8_t>() + at, n, *output_);
              }
            });
}

ValueId add_dequantized(Expansion& e, std::array<size_t, 3> positions, int64_t axis) {
  ValueIds inputs;
  for (const size_t position : positions) inputs.push_back(e.source().input(position));
  return e.add("DequantizeLinear", inputs, {{"axis", axis}});
}

ValueId add_quantized(Expansion& e, ValueId x, size_t i) {
  const ValueId zero = e.source().input(i + 1);
  return e.add("QuantizeLinear",
               {x, e.source().input(i), zero != no_value ? zero : e.like(0, e.source().input(0))});
}

std::vector<OpSpec> quantization_ops() {
  return {
      spec<Requantize>("QuantizeLinear", 2, 3, 1, true),
      spec<Requantize>("DequantizeLinear", 2, 3, 1, false),
      spec<DynamicQuantizeLinear>("DynamicQuantizeLinear", 1, 1, 3),
  };
}

}  // namespace troupe
