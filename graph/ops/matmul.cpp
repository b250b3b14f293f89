#include "graph/ops/matmul.hpp"

#include "graph/kernels/matmul.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {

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

namespace {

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

std::vector<OpSpec> matmul_ops() { return {spec<MatMul>("MatMul", 2, 2)}; }

}  // namespace troupe
