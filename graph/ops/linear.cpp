#include "graph/ops/linear.hpp"

#include <numeric>

#include "graph/kernels/packed_weights.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/matmul.hpp"
#include "graph/ops/weighted.hpp"

namespace troupe {
namespace {

/// Computes the first `counts` of each batch's `tokens`, and gives zeros for the others.
void multiply_counted(Gemm product, std::span<const int64_t> counts, int64_t tokens,
                      Workers& workers) {
  const int64_t batch_rows = product.m / std::ssize(counts);
  const int64_t token_rows = batch_rows / tokens;
  std::vector<Gemm::Run> runs;
  for (int64_t first = 0; const int64_t count : counts) {
    if (runs.empty() || runs.back().first + runs.back().rows != first) runs.push_back({first, 0});
    runs.back().rows += count * token_rows;
    first += batch_rows;
  }
  product.m = std::reduce(counts.begin(), counts.end()) * token_rows;
  product.runs = runs;
  gemm(product, workers);
  const int64_t mean_padding = batch_rows - product.m / std::ssize(counts);
  const double ns = static_cast<double>(mean_padding * product.n) * 0.1;
  workers.for_ranges(std::ssize(counts), ns, [&](int64_t batch, int64_t last, Scratch&) {
    for (; batch < last; ++batch) {
      float* const rows = product.c + batch * batch_rows * product.n;
      std::fill(rows + counts[static_cast<size_t>(batch)] * token_rows * product.n,
                rows + batch_rows * product.n, 0.0F);
    }
  });
}

}  // namespace

Constant packed_constant(const Constant& matrix, bool transposed) {
  const int64_t k = matrix.shape()[transposed ? 1 : 0];
  const int64_t n = matrix.shape()[transposed ? 0 : 1];
  return {DType::undefined, {packed_size(k, n)}, [=] {
            const Tensor plain = matrix.read();
            return pack_exactly({plain.data<float>(), transposed ? 1 : n, transposed ? k : 1}, k,
                                n);
          }};
}

Constant Linear::rearrange(const Constant& unpacked) const {
  return packed_constant(unpacked, false);
}

void Linear::infer(Inference& in) const {
  in.require_float32(data);
  set_output(in, product_dims(in, in.dims(data), to_dims(weight_shape())), Layout::plain);
}

void Linear::run(const Invocation& call) const {
  const int64_t k = weight_shape()[0];
  const int64_t n = weight_shape()[1];
  const Gemm product{.m = call.out().count() / n,
                     .n = n,
                     .k = k,
                     .a = call.in(data).data<float>(),
                     .a_stride = k,
                     .packed_b = call.in(weights).data<float>(),
                     .c = call.out().data<float>(),
                     .c_stride = n,
                     .finish = finish(call),
                     .b_type = call.in(weights).dtype(),
                     .skips_zeros = skips_zeros()};
  if (const auto counts = RealTokens::counts(call, real_tokens)) {
    return multiply_counted(product, *counts, call.out().shape()[1], call.workers);
  }
  gemm(product, call.workers);
}

}  // namespace troupe
