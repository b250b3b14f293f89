#include "graph/ops/linear.hpp"

#include "graph/kernels/packed_weights.hpp"
#include "graph/ops/matmul.hpp"
#include "graph/ops/weighted.hpp"

namespace troupe {

Constant packed_constant(const Constant& matrix, bool transposed) {
  const int64_t k = matrix.shape()[transposed ? 1 : 0];
  const int64_t n = matrix.shape()[transposed ? 0 : 1];
  return {DType::undefined, {packed_size(k, n)}, [=] {
            const Tensor plain = matrix.read();
            return pack_exactly({plain.data<float>(), transposed ? 1 : n, transposed ? k : 1}, k,
                                n);
          }};
}

Constant Linear::pack(const Constant& unpacked) const { return packed_constant(unpacked, false); }

void Linear::infer(Inference& in) const {
  in.require_float32(data);
  set_output(in, product_dims(in, in.dims(data), to_dims(weight_shape())), Layout::plain);
}

void Linear::run(const Invocation& call) const {
  const int64_t k = weight_shape()[0];
  const int64_t n = weight_shape()[1];
  gemm(
      {call.out().count() / n, n, k, call.in(data).data<float>(), k, call.in(weights).data<float>(),
       call.out().data<float>(), n, finish(call), nullptr, call.in(weights).dtype()},
      call.workers);
}

}  // namespace troupe
