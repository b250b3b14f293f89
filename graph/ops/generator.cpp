// Operators that make a tensor from a description of it.
#include <cmath>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/wide.hpp"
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
      in.require_scalar(i);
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

struct OneHot final : Operator {
  int64_t axis;

  explicit OneHot(AttributeReader& attributes)
      : Operator({.shape_inputs = {1}}), axis(attributes.integer("axis", -1)) {}

  void infer(Inference& in) const override {
    in.output().dtype = in.input(2).dtype;
    in.require_movable(2);
    in.require_numeric(0);
    in.require_scalar(1);
    in.require_dims(2, {2});
    Dims dims = in.dims(0);
    const auto added = static_cast<int64_t>(normalize_axis(axis, dims.size() + 1));
    Dim depth = Dim::size();
    if (in.input(1).known) depth = in.tensor(1).item<int64_t>();
    if (in.input(1).contents) depth = in.sizes(1)[0];
    dims.insert(dims.begin() + added, depth);
    in.output().dims = std::move(dims);
    in.keep_rows_unless([](size_t input, size_t) { return input != 0; });
  }

  void run(const Invocation& call) const override {
    const Tensor& out = call.out();
    const size_t added = normalize_axis(axis, out.rank());
    const int64_t depth = out.shape()[added];
    const int64_t inner = out.shape().count(added + 1);
    expand(call.in(2).reshaped({}), out, call.workers);
    const Tensor indices = converted(call.in(0), DType::int64, call.memory);
    for (int64_t i = 0; i < indices.count(); ++i) {
      const int64_t index = indices.data<int64_t>()[i];
      if (index < -depth || index >= depth) continue;
      copy_item(out.data(), (i / inner * depth + (index + depth) % depth) * inner + i % inner,
                call.in(2).data(), 1, size_of(out.dtype()));
    }
  }
};

struct EyeLike final : Operator {
  std::optional<int64_t> dtype;
  int64_t diagonal;

  explicit EyeLike(AttributeReader& attributes)
      : dtype(attributes.find<int64_t>("dtype")), diagonal(attributes.integer("k", 0)) {}

  void infer(Inference& in) const override {
    if (dtype) in.output().dtype = dtype_from_onnx(*dtype);
    if (in.output().dtype == DType::string) fail("it cannot give strings");
    in.require_rank(0, 2, 2);
    in.output().dims = in.dims(0);
  }

  void run(const Invocation& call) const override {
    const Tensor& out = call.out();
    const Tensor one = Tensor::scalar(1.0F).as(out.dtype());
    const int64_t columns = out.shape()[1];
    std::memset(out.data(), 0, out.bytes());
    for (int64_t row = 0; row < out.shape()[0]; ++row) {
      if (diagonal < -row || diagonal >= columns - row) continue;
      copy_item(out.data(), row * columns + row + diagonal, one.data(), 0, one.bytes());
    }
  }
};

}  // namespace

std::vector<OpSpec> generator_ops() {
  return {spec<ConstantOfShape>("ConstantOfShape", 1, 1), spec<Range>("Range", 3, 3),
          spec<OneHot>("OneHot", 3, 3), spec<EyeLike>("EyeLike", 1, 1)};
}

}  // namespace troupe
