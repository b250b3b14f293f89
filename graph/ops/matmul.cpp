#include "graph/kernels/matmul.hpp"

#include "graph/kernels/gemm.hpp"
#include "graph/ops/registry.hpp"
#include "graph/ops/weighted.hpp"

namespace troupe {
namespace {

Dims product_dims(Inference& in, const Dims& a, const Dims& b) {
  if (a.empty() || b.empty() || differ(a.back(), b[b.size() - std::min<size_t>(b.size(), 2)])) {
    fail("{} x {}, inner sizes differ", to_string(a), to_string(b));
  }
  const auto batch = [](const Dims& dims) {
    return Dims(dims.begin(), dims.end() - std::min<int64_t>(std::ssize(dims), 2));
  };
  Dims dims = broadcast(batch(a), batch(b));
  if (a.size() > 1) dims.push_back(a[a.size() - 2]);
  if (b.size() > 1) dims.push_back(b.back());
  in.multiply_adds = product(dims) * a.back();
  return dims;
}

struct MatMul final : Operator {
  void infer(Inference& in) const override {
    in.require_same_dtype(0, 1);
    in.require_float32(0);
    in.output().dims = product_dims(in, in.dims(0), in.dims(1));
    in.keep_rows_unless([&](size_t input, size_t rows) {
      return rows + (input == 1 && in.rank(1) > 1 ? 2 : 1) == in.rank(input);
    });
  }

  void run(const Invocation& call) const override {
    matmul(call.in(0), call.in(1), call.out(), call.workers);
  }
};

}  // namespace

Constant Linear::pack(const Constant& unpacked) const {
  const int64_t k = weight_shape()[0];
  const int64_t n = weight_shape()[1];
  const Shape shape{packed_size(k, n)};
  return {DType::float32, shape, [=] {
            Tensor packed(DType::float32, shape);
            pack_matrix({unpacked.read().data<float>(), n}, k, n, packed.data<float>());
            return packed;
          }};
}

void Linear::infer(Inference& in) const {
  in.require_float32(data);
  set_output(in, product_dims(in, in.dims(data), to_dims(weight_shape())), Layout::plain);
}

void Linear::run(const Invocation& call) const {
  const int64_t k = weight_shape()[0];
  const int64_t n = weight_shape()[1];
  gemm({call.out().count() / n, n, k, call.in(data).data<float>(), k,
        call.in(weights).data<float>(), call.out().data<float>(), n, finish(call)},
       call.workers);
}

std::vector<OpSpec> matmul_ops() { return {spec<MatMul>("MatMul", 2, 2)}; }

}  // namespace troupe
