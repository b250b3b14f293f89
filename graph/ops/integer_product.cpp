#include "graph/ops/integer_product.hpp"

#include "graph/kernels/copy.hpp"
#include "graph/ops/matmul.hpp"
#include "graph/ops/quantization.hpp"

namespace troupe {
namespace {

IntegerFilters filters_of(const Shape& shape, DType dtype, int64_t groups) {
  return {nullptr,        dtype == DType::int8, shape[0],       shape[1],
          shape.count(2), shape.count(1),       shape.count(2), groups};
}

/// The columns of a `k` by `n` matrix as filters.
IntegerFilters columns_of(int64_t k, int64_t n, DType dtype) {
  return {nullptr, dtype == DType::int8, n, k, 1, 1, n};
}

void pack_into(const Tensor& packed, IntegerFilters filters, const uint8_t* data,
               const int32_t* zeros) {
  filters.data = data;
  filters.zeros = zeros;
  filters.pack(packed.data<int32_t>());
}

/// The zero points in input `i`: at least `count` of them, by repeating a single one.
std::vector<int32_t> zero_points(const Invocation& call, size_t i, int64_t count) {
  auto zeros = call.has(i) ? call.in(i).to_vector<int32_t>() : std::vector<int32_t>{0};
  if (zeros.size() == 1)
    zeros.resize(static_cast<size_t>(std::max<int64_t>(count, 1)), int32_t{zeros[0]});
  return zeros;
}

/// Checks the operands of MatMulInteger or ConvInteger. Zero points follow them.
void check_operands(Inference& in) {
  in.output().dtype = DType::int32;
  for (const size_t i : {0U, 1U}) {
    require_bytes(in, i);
    if (in.has(i + 2)) in.require_same_dtype(i, i + 2);
  }
}

void check_zero_points(const Inference& in, size_t i, const Dims& counts) {
  if (!in.has(i)) return;
  const auto differs = [count = product(in.dims(i))](const Dim& other) {
    return differ(count, other);
  };
  if (differs(1) && std::ranges::all_of(counts, differs)) {
    fail("the zero point {} does not fit {}", describe(in.input(i)), describe(in.input(i - 2)));
  }
}

struct MatMulInteger final : Operator {
  void infer(Inference& in) const override {
    check_operands(in);
    const Dims& a = in.dims(0);
    const Dims& b = in.dims(1);
    in.output().dims = product_dims(in, a, b);
    // A zero point may be given for each row of a and each column of b, of one matrix or of all.
    const Dim rows = a.size() > 1 ? a[a.size() - 2] : 1;
    const Dim columns = b.size() > 1 ? b.back() : 1;
    check_zero_points(in, 2, {rows, product(a, 0, a.size() - 1)});
    check_zero_points(in, 3, {columns, product(b, 0, std::max<size_t>(b.size(), 2) - 2) * columns});
    in.keep_rows_unless([&](size_t input, size_t axis) {
      return input > 1 || axis + (input == 1 && b.size() > 1 ? 2 : 1) == in.rank(input) ||
             (in.has(input + 2) && product(in.dims(input + 2)) != 1);
    });
  }

  /// The sizes before a tensor's last two axes, padded with ones to `rank`.
  static Ints batch_of(const Tensor& tensor, size_t rank) {
    Ints sizes(tensor.shape().begin(), tensor.shape().end() - std::min<size_t>(tensor.rank(), 2));
    sizes.insert(sizes.begin(), rank - sizes.size(), 1);
    return sizes;
  }

  /// The matrix of an operand with batch sizes `own` that matrix `index` of the result comes from.
  static int64_t source_of(int64_t index, const Ints& own, const Shape& result) {
    int64_t source = 0;
    for (size_t axis = 0; axis < own.size(); ++axis) {
      source = source * own[axis] + index / result.count(axis + 1, own.size()) % own[axis];
    }
    return source;
  }

  void run(const Invocation& call) const override {
    const Tensor& a = call.in(0);
    const Tensor& b = call.in(1);
    const int64_t k = a.shape().back();
    const int64_t m = a.rank() > 1 ? a.shape()[a.rank() - 2] : 1;
    const int64_t n = b.rank() > 1 ? b.shape().back() : 1;
    const size_t batch_rank = std::max({a.rank(), b.rank(), size_t{2}}) - 2;
    const Ints a_batch = batch_of(a, batch_rank);
    const Ints b_batch = batch_of(b, batch_rank);
    const auto a_zeros = zero_points(call, 2, 1);
    const auto b_zeros = zero_points(call, 3, n);
    const IntegerFilters filters = columns_of(k, n, b.dtype());
    const Tensor packed = call.memory.tensor(DType::int32, {filters.packed_words()});
    const int64_t rows = a_zeros.size() == 1 ? m : 1;
    for (int64_t row = 0, held = -1; row < call.out().count() / n; row += rows) {
      if (const int64_t matrix = source_of(row / m, b_batch, call.out().shape()); matrix != held) {
        pack_into(packed, filters, b.data<uint8_t>() + matrix * k * n,
                  b_zeros.data() + matrix * n % std::ssize(b_zeros));
        held = matrix;
      }
      const int64_t from = source_of(row / m, a_batch, call.out().shape()) * m + row % m;
      const Quantization input{1, a_zeros[static_cast<size_t>(from) % a_zeros.size()],
                               a.dtype() == DType::int8};
      integer_conv({{rows, k, n},
                    1,
                    a.data<uint8_t>() + from * k,
                    input,
                    packed.data<int32_t>(),
                    call.out().data<int32_t>() + row * n},
                   call.workers);
    }
  }
};

struct ConvInteger final : Operator {
  IntegerWindow window;

  explicit ConvInteger(AttributeReader& attributes) : window(attributes) {}

  void infer(Inference& in) const override {
    check_operands(in);
    in.output().dims = window.output(in, in.dims(1));
    check_zero_points(in, 2, {});
    check_zero_points(in, 3, {in.dims(1)[0]});
    in.keep_rows_unless([](size_t input, size_t rows) { return input != 0 || rows != 0; });
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const Tensor& w = call.in(1);
    const IntegerFilters filters = filters_of(w.shape(), w.dtype(), window.groups());
    const Tensor packed = call.memory.tensor(DType::int32, {filters.packed_words()});
    pack_into(packed, filters, w.data<uint8_t>(), zero_points(call, 3, filters.filters).data());
    const Tensor image = call.memory.tensor(x.dtype(), x.shape(), Layout::channels_last);
    const Tensor sums = call.memory.tensor(DType::int32, call.out().shape(), Layout::channels_last);
    relayout(x, image, call.workers);
    const Quantization input{1, zero_points(call, 2, 1)[0], x.dtype() == DType::int8};
    integer_conv({window.geometry(x.shape(), w.shape(), sums.shape()), window.groups(),
                  image.data<uint8_t>(), input, packed.data<int32_t>(), sums.data()},
                 call.workers);
    relayout(sums, call.out(), call.workers);
  }
};

// These two are written out in QDQ form, so that one pass serves both forms.

ValueIds quantized_matmul(Expansion& e) {
  return {
      add_quantized(e, e.add("MatMul", {add_dequantized(e, 0, -2), add_dequantized(e, 3, -1)}), 6)};
}

Definition quantized_conv(AttributeReader& attributes) {
  const Conv checked(attributes);
  return [](Expansion& e) -> ValueIds {
    const Node& node = e.source();
    ValueIds inputs{add_dequantized(e, 0), add_dequantized(e, 3, 0)};
    if (node.input(8) != no_value) {
      const ValueId scale = e.add("Mul", {node.input(1), node.input(4)});
      inputs.push_back(e.add("DequantizeLinear", {node.input(8), scale}, {{"axis", int64_t{0}}}));
    }
    return {add_quantized(e, e.add("Conv", inputs, node.attributes), 6)};
  };
}

}  // namespace

Dims IntegerWindow::output(Inference& in, const Dims& weights) const {
  const Type image = Type::tensor(DType::float32, in.dims(0));
  const Type filters = Type::tensor(DType::float32, weights);
  const std::array types{&image, &filters};
  Inference real(types, 1);
  conv_.infer(real);
  in.multiply_adds = real.multiply_adds;
  return *real.output().dims;
}

IntegerProduct::IntegerProduct(const Shape& integer_shape, std::optional<IntegerWindow> window)
    : Weighted({integer_shape[window ? 0 : 1]}, 0),
      integer_shape_(integer_shape),
      window_(std::move(window)) {}

bool IntegerProduct::is_depthwise() const {
  return window_ && integer_shape_.size() <= 4 && integer_shape_[1] == 1 &&
         window_->groups() == channels();
}

std::shared_ptr<const IntegerProduct> IntegerProduct::quantized(const Quantization& output) const {
  auto copy = std::make_shared<IntegerProduct>(*this);
  copy->output_ = output;
  return copy;
}

Constant IntegerProduct::pack_integers(const Constant& integers, std::vector<int32_t> zeros,
                                       bool transposed) const {
  const Shape& given = integers.shape();
  IntegerFilters filters =
      window_ || transposed ? filters_of(given, integers.dtype(), window_ ? window_->groups() : 1)
                            : columns_of(given[0], given[1], integers.dtype());
  filters.as_floats = is_depthwise();
  const Shape shape{filters.packed_words()};
  return {DType::int32, shape, [=, zeros = std::move(zeros)] {
            Tensor result(DType::int32, shape);
            pack_into(result, filters, integers.read().data<uint8_t>(), zeros.data());
            return result;
          }};
}

void IntegerProduct::infer(Inference& in) const {
  require_bytes(in, data);
  const Dims filters = to_dims(integer_shape_);
  Dims dims = window_ ? window_->output(in, filters) : product_dims(in, in.dims(data), filters);
  // The residual is checked against the real numbers that the first input stands for.
  const Type real = Type::tensor(DType::float32, in.dims(data));
  const std::array<const Type*, 4> types{&real, nullptr, nullptr,
                                         in.has(residual) ? &in.input(residual) : nullptr};
  Inference sum(types, 1);
  set_output(sum, std::move(dims), window_ ? Layout::channels_last : Layout::plain);
  in.output() = std::move(sum.output());
  if (output_) in.output().dtype = output_->is_signed ? DType::int8 : DType::uint8;
}

void IntegerProduct::run(const Invocation& call) const {
  const Tensor& x = call.in(data);
  const Tensor& out = call.out();
  const Geometry geometry = window_
                                ? window_->geometry(x.shape(), integer_shape_, out.shape())
                                : Geometry{out.count() / channels(), integer_shape_[0], channels()};
  const Quantization input{call.has(input_scale) ? call.in(input_scale).item<float>() : 1,
                           call.has(input_zero) ? call.in(input_zero).item<int32_t>() : 0,
                           x.dtype() == DType::int8};
  integer_conv({geometry, window_ ? window_->groups() : 1, x.data<uint8_t>(), input,
                call.in(packed).data<int32_t>(), out.data(), call.in(weights).data<float>(),
                finish(call), output_, is_depthwise()},
               call.workers);
}

std::vector<OpSpec> integer_product_ops() {
  return {
      spec<MatMulInteger>("MatMulInteger", 2, 4),
      spec<ConvInteger>("ConvInteger", 2, 4),
      composite("QLinearMatMul", 8, 8, quantized_matmul),
      composite("QLinearConv", 8, 9, quantized_conv),
  };
}

}  // namespace troupe
