#include "graph/kernels/gemm.hpp"
#include "graph/ops/matmul.hpp"
#include "graph/ops/weighted.hpp"

namespace troupe {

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

}  // namespace troupe
