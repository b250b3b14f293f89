#include "graph/ops/normalization.hpp"

#include <cmath>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/elementwise.hpp"
#include "graph/kernels/normalize.hpp"
#include "graph/kernels/reduce.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {

void Softmax::infer(Inference& in) const {
  in.require_float32(0);
  const size_t along = axis(in.rank(0));
  in.output().dims = in.dims(0);
  in.keep_rows_unless([&](size_t, size_t rows) { return rows == along; });
}

void Softmax::run(const Invocation& call) const {
  const Tensor& x = call.in(0);
  const AroundAxis around = AroundAxis::of(x.shape(), axis(x.rank()), axis(x.rank()) + 1);
  const int64_t n = around.length;
  const auto rows = [&](const Tensor& from, const Tensor& to) {
    call.workers.for_ranges(x.count() / n, 30 + static_cast<double>(n) * 0.6,
                            [&](int64_t first, int64_t last, Scratch&) {
                              softmax_rows(from.data<float>() + first * n,
                                           to.data<float>() + first * n, last - first, n, n,
                                           logarithm_);
                            });
  };
  if (around.inner == 1) return rows(x, call.out());
  constexpr std::array<int64_t, 3> swap{0, 2, 1};
  const Tensor turned = call.memory.tensor(DType::float32, {around.outer, around.inner, n});
  permute(x.reshaped({around.outer, n, around.inner}), swap, turned, call.workers);
  rows(turned, turned);
  permute(turned, swap, call.out(), call.workers);
}

LayerNorm::LayerNorm(AttributeReader& attributes)
    : LayerNorm(attributes.integer("axis", -1), attributes.real("epsilon", 1e-5F), true) {
  attributes.integer("stash_type", 1);  // Statistics are float32, which is the most it can ask.
}

void LayerNorm::infer(Inference& in) const {
  in.require_float32(0);
  const Dims& dims = in.dims(0);
  const size_t first = axis(dims.size());
  in.output().dims = dims;
  for (size_t i = 1; i < in.inputs(); ++i) {
    if (!in.has(i)) continue;
    in.require_same_dtype(0, i);
    const Dims& given = in.dims(i);
    bool fits = given.size() <= dims.size();
    for (size_t back = 1; fits && back <= given.size(); ++back) {
      const Dim& size = given[given.size() - back];
      const size_t axis = dims.size() - back;
      fits = !differ(size, 1) || (axis >= first && !differ(size, dims[axis]));
    }
    if (!fits) {
      fail("input {} is {}, which does not fit {} from axis {}", i + 1, to_string(given),
           to_string(dims), first);
    }
  }
  in.keep_rows_unless([&](size_t input, size_t rows) { return input != 0 || rows >= first; });
}

void LayerNorm::run(const Invocation& call) const {
  const Tensor& x = call.in(0);
  Shape row_shape = x.shape();
  for (size_t a = 0; a < axis(x.rank()); ++a) row_shape[a] = 1;
  const int64_t n = row_shape.count();
  const auto per_column = [&](size_t i) {
    if (!call.has(i)) return Tensor();
    if (call.in(i).count() == n) return call.in(i);
    Tensor full = call.memory.tensor(DType::float32, row_shape);
    expand(call.in(i), full, call.workers);
    return full;
  };
  const Tensor scale = per_column(1);
  const Tensor bias = per_column(2);
  const LayerNormParameters parameters{scale.data<float>(), bias.data<float>(), epsilon_,
                                       centered_};
  call.workers.for_ranges(
      x.count() / n, 40 + static_cast<double>(n) * 0.4, [&](int64_t first, int64_t last, Scratch&) {
        layer_norm_rows(x.data<float>() + first * n, call.out().data<float>() + first * n,
                        last - first, n, parameters);
      });
}

BatchNorm::BatchNorm(AttributeReader& attributes)
    : Operator({.in_place = {0}}), epsilon_(attributes.real("epsilon", 1e-5F)) {
  if (attributes.flag("training_mode")) unsupported("training mode is not supported");
  attributes.real("momentum", 0);  // It matters only in training.
}

std::pair<Tensor, Tensor> BatchNorm::affine(std::span<const Tensor, 4> parameters,
                                            size_t rank) const {
  auto factor = parameters[0].to_vector<double>();
  auto shift = parameters[1].to_vector<double>();
  const auto mean = parameters[2].to_vector<double>();
  const auto variance = parameters[3].to_vector<double>();
  for (size_t c = 0; c < factor.size(); ++c) {
    factor[c] /= std::sqrt(variance[c] + epsilon_);
    shift[c] -= mean[c] * factor[c];
  }
  Shape shape{std::ssize(factor)};
  while (shape.size() + 1 < rank) shape.push_back(1);
  return {Tensor::of(shape, factor).as(DType::float32),
          Tensor::of(shape, shift).as(DType::float32)};
}

void BatchNorm::infer(Inference& in) const {
  in.require_float32(0);
  in.require_rank(0, 2);
  in.output().dims = in.dims(0);
  for (size_t i = 1; i < 5; ++i) {
    in.require_numeric(i);
    in.require_rank(i, 1, 1);
    if (differ(in.dims(i)[0], in.dims(0)[1]) || differ(in.dims(i)[0], in.dims(1)[0])) {
      fail("input {} is {}, which does not fit the channels of {}", i + 1, to_string(in.dims(i)),
           to_string(in.dims(0)));
    }
  }
  in.keep_rows_unless([](size_t input, size_t rows) { return input != 0 || rows == 1; });
}

void BatchNorm::run(const Invocation& call) const {
  static const Formula formula = formula_of([](Expr x, Expr a, Expr b) { return x * a + b; });
  static const VectorCode code(formula);
  const auto [factor, shift] =
      affine(std::array{call.in(1), call.in(2), call.in(3), call.in(4)}, call.in(0).rank());
  elementwise(formula, &code, std::array{&call.in(0), &factor, &shift}, call.out(), call.workers);
}

std::vector<OpSpec> normalization_ops() {
  return {
      spec<Softmax>("Softmax", 1, 1, 1, false),
      spec<Softmax>("LogSoftmax", 1, 1, 1, true),
      spec<LayerNorm>("LayerNormalization", 2, 3),
      spec<BatchNorm>("BatchNormalization", 5, 5),
  };
}

}  // namespace troupe
