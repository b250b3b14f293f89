#include "models/generate/projection.hpp"

#include <cmath>

#include "graph/kernels/packed_weights.hpp"
#include "models/generate/scores.hpp"

namespace troupe::generate {

void PackedGather::infer(Inference& in) const {
  in.output() = Type::tensor(DType::float32, std::nullopt);
  in.require_index(1);
  in.output().dims.emplace(in.dims(1)).emplace_back(width_);
}

void PackedGather::run(const Invocation& call) const {
  Ints ids = call.in(1).to_vector<int64_t>();
  for (const int64_t id : ids) {
    if (id < 0 || id >= vocabulary_) fail("{} is not one of the {} tokens", id, vocabulary_);
  }
  call.workers.for_ranges(
      std::ssize(ids), static_cast<double>(width_) * 6, [&](int64_t first, int64_t last, Scratch&) {
        for (int64_t i = first; i < last; ++i) {
          unpack_column(call.in(0), width_, vocabulary_, ids[static_cast<size_t>(i)],
                        call.out().data<float>() + i * width_);
        }
      });
}

void PackRows::infer(Inference& in) const {
  in.require_float32(0);
  in.require_rank(0, 2, 2);
  const Dims& dims = in.dims(0);
  in.output().dims =
      Dims{all_numbers(dims) ? packed_size(dims[1].number(), dims[0].number()) : Dim::size()};
}

void PackRows::run(const Invocation& call) const {
  const int64_t n = call.in(0).shape()[0];
  const int64_t k = call.in(0).shape()[1];
  const int64_t panel = panel_width();
  call.workers.parallel_for(
      ceil_div(n, panel), static_cast<double>(n * k) * 0.5, [&](int64_t tile, Scratch&) {
        const int64_t first = tile * panel;
        pack_matrix({call.in(0).data<float>() + first * k, 1, k}, k, std::min(panel, n - first),
                    call.out().data<float>() + first * k);
      });
}

void PackedProduct::infer(Inference& in) const {
  for (size_t i = 0; i < 3; ++i) in.require_float32(i);
  in.require_rank(0, 1);
  const Dim n = product(in.dims(2));
  const Dim& k = in.dims(0).back();
  if (n.is_number() && k.is_number() &&
      differ(product(in.dims(1)), packed_size(k.number(), n.number()))) {
    fail("the weights do not fit {} by {}", k.number(), n.number());
  }
  in.output().dims.emplace(in.dims(0)).back() = n;
  in.multiply_adds = product(in.dims(0)) * n;
}

void PackedProduct::run(const Invocation& call) const {
  const int64_t k = call.in(0).shape().back();
  const int64_t n = call.in(2).count();
  gemm({call.out().count() / n, n, k, call.in(0).data<float>(), k, call.in(1).data<float>(),
        call.out().data<float>(), n, Finish{.bias = call.in(2).data<float>()}},
       call.workers);
}

void PickLogits::infer(Inference& in) const {
  in.require_float32(0);
  in.require_rank(0, 2, 2);
  in.require_rank(1, 2, 2);
  if (differ(in.dims(0)[0], in.dims(1)[0])) fail("the logits and the columns differ in rows");
  in.output().dims = in.dims(1);
}

void PickLogits::run(const Invocation& call) const {
  const int64_t width = call.in(0).shape()[1];
  const int64_t n = call.out().shape()[1];
  const int32_t* columns = call.in(1).elements<const int32_t>().data();
  call.workers.for_ranges(call.out().shape()[0], static_cast<double>(n),
                          [&](int64_t first, int64_t last, Scratch&) {
                            auto* out = call.out().data<float>();
                            for (int64_t row = first; row < last; ++row) {
                              const float* logits = call.in(0).data<float>() + row * width;
                              for (int64_t i = row * n; i < (row + 1) * n; ++i) {
                                const int32_t at = columns[i];
                                out[i] = at >= 0 && at < width ? logits[at] : -INFINITY;
                              }
                            }
                          });
}

void LogSoftmaxTerms::infer(Inference& in) const {
  in.require_float32(0);
  in.require_rank(0, 2, 2);
  in.output().dims = Dims{in.dims(0)[0], 2};
}

void LogSoftmaxTerms::run(const Invocation& call) const {
  const int64_t n = call.in(0).shape()[1];
  call.workers.for_ranges(call.out().shape()[0], static_cast<double>(n) * 0.3,
                          [&](int64_t first, int64_t last, Scratch&) {
                            for (int64_t row = first; row < last; ++row) {
                              const auto [largest, log_sum] =
                                  normalizer_of(call.in(0).data<float>() + row * n, n);
                              if (!std::isfinite(largest + log_sum)) {
                                fail("the decoder's logits are NaN or infinite");
                              }
                              call.out().data<float>()[2 * row] = largest;
                              call.out().data<float>()[2 * row + 1] = log_sum;
                            }
                          });
}

}  // namespace troupe::generate
