#include "graph/ops/weighted.hpp"

#include <cmath>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/gemm_sparse.hpp"

namespace troupe {

bool Weighted::Epilogue::is_linear() const {
  return low == -INFINITY && high == INFINITY && !activation;
}

std::shared_ptr<const Weighted> Weighted::with(Epilogue epilogue) const {
  auto copy = clone();
  copy->epilogue_ = std::move(epilogue);
  return copy;
}

std::shared_ptr<const Weighted> Weighted::skipping_zeros() const {
  auto copy = clone();
  copy->finite_weights_ = std::make_shared<std::atomic<bool>>(false);
  return copy;
}

Constant Weighted::pack(const Constant& unpacked) const {
  if (!finite_weights_) return rearrange(unpacked);
  return rearrange({unpacked.dtype(), unpacked.shape(), [unpacked, finite = finite_weights_] {
                      Tensor plain = unpacked.read();
                      *finite = all_finite(plain.data<float>(), plain.count());
                      return plain;
                    }});
}

void Weighted::set_output(Inference& in, Dims dims, Layout layout) {
  if (in.has(residual)) {
    in.require_same_dtype(data, residual);
    const Dims sum = broadcast(dims, in.dims(residual));
    if (sum.size() != dims.size() || (all_numbers(sum) && all_numbers(dims) && sum != dims)) {
      fail("cannot add {} to {}", to_string(in.dims(residual)), to_string(dims));
    }
  }
  in.output().dims = std::move(dims);
  in.output().layout = layout;
}

Finish Weighted::finish(const Invocation& call) const {
  Finish finish{
      .low = epilogue_.low, .high = epilogue_.high, .activation = epilogue_.activation.get()};
  if (call.has(bias)) finish.bias = call.in(bias).data<float>();
  if (!call.has(residual)) return finish;
  const Tensor& addend = call.in(residual);
  const Tensor& out = call.out();
  finish.residual = addend.data<float>();
  if (addend.count() != out.count()) {
    expand(addend.reshaped(addend.stored_shape()), out.reshaped(out.stored_shape()), call.workers);
    finish.residual = out.data<float>();
  }
  return finish;
}

}  // namespace troupe
