#include "graph/ops/reduction.hpp"

#include <numeric>

#include "graph/kernels/copy.hpp"
#include "graph/ops/composite.hpp"

namespace troupe {
namespace {

Dims reduced_dims(const Dims& from, const std::vector<bool>& reduced, bool keep_dims) {
  Dims dims;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (!reduced[axis] || keep_dims) dims.push_back(reduced[axis] ? 1 : from[axis]);
  }
  return dims;
}

}  // namespace

std::vector<bool> Reduce::reduced_axes(const Ints& axes, size_t rank) const {
  return axes.empty() ? std::vector<bool>(rank, !none_if_empty_) : axis_flags(axes, rank);
}

void Reduce::infer(Inference& in) const {
  in.require_numeric(0);
  const auto reduced = reduced_axes(in.has(1) ? in.numbers(1) : Ints{}, in.rank(0));
  in.output().dims = reduced_dims(in.dims(0), reduced, keep_dims_);
  in.keep_rows_unless([&](size_t input, size_t rows) { return input != 0 || reduced[rows]; });
}

void Reduce::run(const Invocation& call) const {
  Tensor x = call.in(0);
  const auto reduced =
      reduced_axes(call.has(1) ? call.in(1).to_vector<int64_t>() : Ints{}, x.rank());
  const auto first = std::ranges::find(reduced, true);
  const auto last = std::find(first, reduced.end(), false);
  auto axis = AroundAxis::of(x.shape(), static_cast<size_t>(first - reduced.begin()),
                             static_cast<size_t>(last - reduced.begin()));
  if (std::find(last, reduced.end(), true) != reduced.end()) {
    // The reduced axes are apart, so bring them together at the end.
    Ints order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_partition(order,
                                  [&](int64_t a) { return !reduced[static_cast<size_t>(a)]; });
    x = call.memory.tensor(x.dtype(), x.shape());
    permute(call.in(0), order, x, call.workers);
    axis = {call.out().count(), x.count() / call.out().count(), 1};
  }
  reduce(reduction_, x, axis, call.out(), call.workers, call.memory);
}

namespace {

/// A reduction over each whole image, in either layout.
struct GlobalPool final : Operator {
  Reduction reduction;

  explicit GlobalPool(Reduction kind) : reduction(kind) {}

  void infer(Inference& in) const override {
    in.require_numeric(0);
    in.require_rank(0, 2);
    Dims dims = in.dims(0);
    std::fill(dims.begin() + 2, dims.end(), 1);
    in.output().dims = std::move(dims);
    in.output().layout = in.input(0).layout;
    in.keep_rows();
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const size_t first = x.layout() == Layout::plain ? 2 : 1;
    reduce(reduction, x, AroundAxis::of(x.stored_shape(), first, first + x.rank() - 2), call.out(),
           call.workers, call.memory);
  }
};

Composite::Definition global_lp_pool(AttributeReader& attributes) {
  return [p = static_cast<double>(attributes.integer("p", 2))](Expansion& e) {
    const ValueId x = e.source().input(0);
    const ValueId powers = e.add("Pow", {e.add("Abs", {x}), e.like(p, x)});
    const ValueId sum =
        e.add("GlobalSumPool", {powers}, {}, std::make_shared<const GlobalPool>(Reduction::sum));
    return std::vector{e.add("Pow", {sum, e.like(1 / p, x)})};
  };
}

struct ArgExtreme final : Operator {
  bool largest;
  int64_t axis;
  bool keep_dims;
  bool last;

  ArgExtreme(AttributeReader& attributes, bool is_max)
      : largest(is_max),
        axis(attributes.integer("axis", 0)),
        keep_dims(attributes.flag("keepdims", true)),
        last(attributes.flag("select_last_index")) {}

  void infer(Inference& in) const override {
    in.output().dtype = DType::int64;
    in.require_numeric(0);
    if (in.dims(0)[normalize_axis(axis, in.rank(0))] == 0) {
      fail("axis {} of {} is empty", axis, to_string(in.dims(0)));
    }
    in.output().dims = reduced_dims(in.dims(0), axis_flags({axis}, in.rank(0)), keep_dims);
    in.keep_rows_unless(
        [&](size_t, size_t rows) { return rows == normalize_axis(axis, in.rank(0)); });
  }

  void run(const Invocation& call) const override {
    const size_t along = normalize_axis(axis, call.in(0).rank());
    arg_extreme(largest, last, call.in(0), AroundAxis::of(call.in(0).shape(), along, along + 1),
                call.out(), call.workers, call.memory);
  }
};

struct CumSum final : Operator {
  bool exclusive;
  bool reverse;

  explicit CumSum(AttributeReader& attributes)
      : Operator({.shape_inputs = {1}, .tiled = false}),
        exclusive(attributes.flag("exclusive")),
        reverse(attributes.flag("reverse")) {}

  void infer(Inference& in) const override {
    in.require_numeric(0);
    in.output().dims = in.dims(0);
    const size_t along = normalize_axis(in.tensor(1).item<int64_t>(), in.rank(0));
    in.keep_rows_unless([&](size_t, size_t rows) { return rows == along; });
  }

  void run(const Invocation& call) const override {
    const size_t along = normalize_axis(call.in(1).item<int64_t>(), call.in(0).rank());
    cumulative_sum(exclusive, reverse, call.in(0),
                   AroundAxis::of(call.in(0).shape(), along, along + 1), call.out(), call.memory);
  }
};

}  // namespace

std::vector<OpSpec> reduction_ops() {
  return {
      spec<Reduce>("ReduceSum", 1, 2, 1, Reduction::sum),
      spec<Reduce>("ReduceMean", 1, 2, 1, Reduction::mean),
      spec<Reduce>("ReduceProd", 1, 2, 1, Reduction::product),
      spec<Reduce>("ReduceMax", 1, 2, 1, Reduction::max),
      spec<Reduce>("ReduceMin", 1, 2, 1, Reduction::min),
      spec<GlobalPool>("GlobalAveragePool", 1, 1, 1, Reduction::mean),
      spec<GlobalPool>("GlobalMaxPool", 1, 1, 1, Reduction::max),
      composite("GlobalLpPool", 1, 1, global_lp_pool),
      spec<ArgExtreme>("ArgMax", 1, 1, 1, true),
      spec<ArgExtreme>("ArgMin", 1, 1, 1, false),
      spec<CumSum>("CumSum", 2, 2),
  };
}

}  // namespace troupe
