#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>

#include "graph/kernels/conv.hpp"
#include "memory/check.hpp"

namespace troupe {
namespace {

/// Debian's oneDNN runs on OpenMP. This keeps it on the calling thread, whose setting is restored.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(previous_); }

 private:
  int previous_ = omp_get_max_threads();
};

dnnl::memory::desc plain(const dnnl::memory::dims& dims) {
  const Shape strides = strides_of(Shape(dims));
  return {dims, dnnl::memory::data_type::f32, dnnl::memory::dims(strides.begin(), strides.end())};
}

}  // namespace

void library_conv(const Geometry& g, int64_t groups, const float* in, const float* weights,
                  const float* bias, float* out, Workers& workers) {
  using Dims = dnnl::memory::dims;
  Dims in_dims{1, g.in_channels};
  Dims out_dims{1, g.out_channels};
  Dims weight_dims{groups, g.out_channels / groups, g.in_channels / groups};
  Dims strides;
  Dims gaps;
  Dims before;
  Dims after;
  for (const Geometry::Axis& axis : g.axes) {
    in_dims.push_back(axis.in);
    out_dims.push_back(axis.out);
    weight_dims.push_back(axis.kernel);
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.pad_before);
    after.push_back(axis.pad_after);
  }
  const int64_t in_size = Shape(in_dims).count();
  const int64_t out_size = Shape(out_dims).count();
  const double ns = static_cast<double>(g.batch * out_size) *
                    static_cast<double>(Shape(weight_dims).count(2)) * 0.03;

  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  workers.parallel_for(g.batch, ns, [&](int64_t image, Scratch& scratch) {
    const OneThread one_thread;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    // oneDNN keeps primitives in a bounded cache of its own.
    const dnnl::convolution_forward::primitive_desc description(
        {dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, plain(in_dims),
         plain(weight_dims), bias != nullptr ? plain({g.out_channels}) : dnnl::memory::desc(),
         plain(out_dims), strides, gaps, before, after},
        attributes, engine);
    const auto wrap = [](const dnnl::memory::desc& layout, const float* data) {
      return dnnl::memory(layout, engine, const_cast<float*>(data));
    };
    const auto room = static_cast<int64_t>(description.scratchpad_desc().get_size());
    dnnl::stream stream(engine);
    dnnl::convolution_forward(description)
        .execute(stream, {{DNNL_ARG_SRC, wrap(description.src_desc(), in + image * in_size)},
                          {DNNL_ARG_WEIGHTS, wrap(description.weights_desc(), weights)},
                          {DNNL_ARG_BIAS, wrap(description.bias_desc(), bias)},
                          {DNNL_ARG_DST, wrap(description.dst_desc(), out + image * out_size)},
                          {DNNL_ARG_SCRATCHPAD, wrap(description.scratchpad_desc(),
                                                     scratch.floats(ceil_div(room, 4)))}});
    stream.wait();
  });
}

}  // namespace troupe
