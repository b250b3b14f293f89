// Operators that make a tensor from a description of it.
#include <cmath>

#include "graph/kernels/copy.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

struct ConstantOfShape final : Operator {
  Tensor element;

  explicit ConstantOfShape(AttributeReader& attributes)
      : Operator({.shape_inputs = {0}, .sized_by_batch = true}),
        element(attributes.find<Tensor>("value").value_or(Tensor::scalar(0.0F))) {
    if (element.count() != 1 || element.dtype() == DType::string) {
      fail("the value is {}, but must be one number", describe(element));
    }
    element = element.reshaped({});
  }

  void infer(Inference& in) const override {
    in.output().dtype = element.dtype();
    in.output().dims = in.sizes(0);
    in.keep_rows_unless([](size_t, size_t) { return true; });
  }

  void run(const Invocation& call) const override { expand(element, call.out(), call.workers); }
};

struct Range final : Operator {
  Range() : Operator({.shape_inputs = {0, 1, 2}, .tiled = false}) {}

  void infer(Inference& in) const override {
    in.output().dims = Dims{Dim::size()};
    for (size_t i = 0; i < 3; ++i) {
      in.require_same_dtype(0, i);
      if (differ(product(in.dims(i)), 1))
        fail("input {} is {}, not one number", i + 1, describe(in.input(i)));
    }
    if (in.tensor(2).item<double>() == 0) fail("the step is 0");
    if (in.dtype(0) == DType::int64 || in.dtype(0) == DType::int32) {
      const Dim behind = in.integers(0)[0] - in.integers(1)[0];
      in.output().dims = Dims{max(behind / in.integers(2)[0] * -1, 0)};
      return;
    }
    const auto at = [&](size_t i) { return in.tensor(i).item<double>(); };
    const Tensor count = Tensor::scalar(std::max(std::ceil((at(1) - at(0)) / at(2)), 0.0));
    in.output().dims = Dims{count.item<int64_t>()};
  }

  template <class T>
  static void fill(const Invocation& call) {
    const Tensor& out = call.out();
    const auto start = call.in(0).item<T>();
    const auto step = call.in(2).item<T>();
    const Tensor wide = call.memory.tensor(dtype_of<T>, out.shape());
    for (int64_t i = 0; i < out.count(); ++i) wide.data<T>()[i] = start + static_cast<T>(i) * step;
    convert(wide.dtype(), wide.data(), out.dtype(), out.data(), static_cast<size_t>(out.count()));
  }

  void run(const Invocation& call) const override {
    is_floating(call.out().dtype()) ? fill<double>(call) : fill<int64_t>(call);
  }
};

}  // namespace

std::vector<OpSpec> generator_ops() {
  return {spec<ConstantOfShape>("ConstantOfShape", 1, 1), spec<Range>("Range", 3, 3)};
}

}  // namespace troupe
