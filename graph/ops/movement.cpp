// Operators that copy elements from place to place by a fixed pattern.
#include "graph/ops/movement.hpp"

#include <numeric>

#include "graph/kernels/copy.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {

Ints Transpose::order(size_t rank) const {
  Ints order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  if (order_ && !std::ranges::is_permutation(*order_, order)) {
    fail("the order {} does not fit an input with {} axes", format_list(*order_), rank);
  }
  return order_.value_or(order);
}

void Transpose::infer(Inference& in) const {
  in.require_movable(0);
  Dims dims;
  for (const int64_t axis : order(in.rank(0)))
    dims.push_back(in.dims(0)[static_cast<size_t>(axis)]);
  in.output().dims = std::move(dims);
  in.keep_rows();
}

void Transpose::run(const Invocation& call) const {
  permute(call.in(0), order(call.in(0).rank()), call.out(), call.workers);
}

void Concat::infer(Inference& in) const {
  in.require_movable(0);
  Dims dims = in.dims(0);
  const size_t joined = axis(dims.size());
  for (size_t i = 1; i < in.inputs(); ++i) {
    in.require_same_dtype(0, i);
    const Dims& next = in.dims(i);
    bool fits = next.size() == dims.size();
    for (size_t a = 0; fits && a < dims.size(); ++a) {
      if (a == joined) {
        dims[a] = dims[a] + next[a];
      } else {
        fits = !differ(dims[a], next[a]);
        if (next[a].is_number()) dims[a] = next[a];
      }
    }
    if (!fits) {
      fail("cannot join {} and {} along axis {}", to_string(in.dims(0)), to_string(next), joined);
    }
  }
  in.output().dims = std::move(dims);
  in.output().layout = in.input(0).layout;
  in.keep_rows_unless([&](size_t, size_t rows) { return rows == joined; });
}

void Concat::run(const Invocation& call) const {
  const Tensor& head = call.in(0);
  const size_t joined = axis(head.rank());
  size_t first = 0;
  if (traits().dynamic) {
    Shape shape = head.shape();
    for (size_t i = 1; i < call.inputs.size(); ++i) shape[joined] += call.in(i).shape()[joined];
    first = shape.count(0, joined) == 1 ? 1 : 0;
    call.outputs[0] =
        first == 1 ? call.memory.extend(head, shape) : call.memory.tensor(head.dtype(), shape);
  }
  const Shape strides = call.out().strides();
  int64_t position = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor& part = call.in(i);
    if (i >= first) {
      copy_strided(part.stored_shape(), {part, strides_of(part.stored_shape())},
                   {call.out(), stored_shape(strides, part.layout()), position * strides[joined]},
                   call.workers);
    }
    position += part.shape()[joined];
  }
}

void Relayout::infer(Inference& in) const {
  in.output().dims = in.dims(0);
  in.output().layout = layout_;
}

void Relayout::run(const Invocation& call) const { relayout(call.in(0), call.out(), call.workers); }

namespace {

struct Split final : Operator {
  int64_t axis;

  explicit Split(AttributeReader& attributes)
      : Operator({.shape_inputs = {1}, .keeps_layout = true}), axis(attributes.integer("axis", 0)) {
    attributes.integer("num_outputs", 0);  // The node's outputs say as much.
  }

  void infer(Inference& in) const override {
    in.require_movable(0);
    const size_t cut = normalize_axis(axis, in.rank(0));
    const Dim whole = in.dims(0)[cut];
    const auto parts = std::ssize(in.outputs);
    const Dim even = (whole + (parts - 1)) / parts;
    Dims sizes(in.outputs.size(), even);
    sizes.back() = whole - even * (parts - 1);
    if (in.has(1)) sizes = in.integers(1);
    const auto negative = [](const Dim& size) { return size.is_number() && size.number() < 0; };
    if (std::ssize(sizes) != parts || std::ranges::any_of(sizes, negative) ||
        differ(std::accumulate(sizes.begin(), sizes.end(), Dim()), whole)) {
      fail("cannot split axis {} of {} into {} parts of {}", cut, to_string(in.dims(0)), parts,
           to_string(sizes));
    }
    for (size_t i = 0; i < sizes.size(); ++i) {
      in.output(i).dims.emplace(in.dims(0))[cut] = sizes[i].is_size() ? sizes[i] : Dim::size();
      in.output(i).layout = in.input(0).layout;
    }
    in.keep_rows_unless([&](size_t input, size_t rows) { return input != 0 || rows == cut; });
  }

  void run(const Invocation& call) const override {
    const Shape strides = call.in(0).strides();
    const size_t cut = normalize_axis(axis, strides.size());
    int64_t offset = 0;
    for (const Value& output : call.outputs) {
      const Tensor& part = output.tensor();
      copy_out({call.in(0), strides, offset}, part, call.workers);
      offset += part.shape()[cut] * strides[cut];
    }
  }
};

struct Slice final : Operator {
  Slice() : Operator({.shape_inputs = {1, 2, 3, 4}, .moved = {0}, .keeps_layout = true}) {}

  /// Where an index lands on an axis of `size`, when stepping forward or backward.
  static Dim position(const Dim& index, const Dim& size, bool forward, bool is_end) {
    constexpr int64_t far = int64_t{1} << 60;
    const Dim low = forward || !is_end ? 0 : -1;
    const Dim high = forward ? size : size - 1;
    if (!index.is_number()) return index.is_size() ? min(index, high) : Dim::integer();
    if (index.number() >= 0) return min(index, high);
    return min(index.number() < -far ? low : max(index + size, low), high);
  }

  static Ints default_axes(size_t count) {
    Ints axes(count);
    std::iota(axes.begin(), axes.end(), 0);
    return axes;
  }

  void infer(Inference& in) const override {
    in.require_movable(0);
    Dims dims = in.dims(0);
    in.output().dims = unknown_sizes(dims.size());
    in.output().layout = in.input(0).layout;
    const Dims starts = in.integers(1);
    const Dims ends = in.integers(2);
    const Ints axes = in.has(3) ? in.numbers(3) : default_axes(starts.size());
    const Ints steps = in.has(4) ? in.numbers(4) : Ints(starts.size(), 1);
    if (ends.size() != starts.size() || axes.size() != starts.size() ||
        steps.size() != starts.size()) {
      fail("starts, ends, axes and steps differ in length");
    }
    const auto sliced = axis_flags(axes, dims.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      if (steps[i] == 0) fail("a step is 0");
      Dim& size = dims[normalize_axis(axes[i], dims.size())];
      const bool forward = steps[i] > 0;
      const Dim start = position(starts[i], size, forward, false);
      const Dim end = position(ends[i], size, forward, true);
      const int64_t step = std::abs(bounded(steps[i]));
      size = (max(forward ? end - start : start - end, 0) + (step - 1)) / step;
    }
    in.output().dims = std::move(dims);
    in.keep_rows_unless([&](size_t input, size_t rows) { return input != 0 || sliced[rows]; });
  }

  /// A step longer than any axis takes one element, whatever its length.
  static int64_t bounded(int64_t step) {
    constexpr auto longest = static_cast<int64_t>(limits::tensor_bytes);
    return std::clamp(step, -longest, longest);
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const Ints starts = call.in(1).to_vector<int64_t>();
    const Ints axes = call.has(3) ? call.in(3).to_vector<int64_t>() : default_axes(starts.size());
    const Ints steps = call.has(4) ? call.in(4).to_vector<int64_t>() : Ints(starts.size(), 1);
    Strided from{x, x.strides()};
    for (size_t i = 0; i < axes.size(); ++i) {
      const size_t axis = normalize_axis(axes[i], x.rank());
      from.offset +=
          position(starts[i], x.shape()[axis], steps[i] > 0, false).number() * from.strides[axis];
      if (call.out().shape()[axis] > 1) from.strides[axis] *= steps[i];
    }
    copy_out(from, call.out(), call.workers);
  }
};

struct Expand final : Operator {
  Expand() : Operator({.shape_inputs = {1}, .moved = {0}, .sized_by_batch = true}) {}

  void infer(Inference& in) const override {
    in.require_movable(0);
    in.output().dims = broadcast(in.dims(0), in.sizes(1));
    in.keep_rows_unless([](size_t input, size_t) { return input != 0; });
  }

  void run(const Invocation& call) const override { expand(call.in(0), call.out(), call.workers); }
};

struct Tile final : Operator {
  Tile() : Operator({.shape_inputs = {1}, .moved = {0}, .sized_by_batch = true}) {}

  void infer(Inference& in) const override {
    in.require_movable(0);
    const Dims repeats = in.sizes(1);
    Dims dims = in.dims(0);
    if (repeats.size() != dims.size()) {
      fail("the repeats {} do not fit {}", to_string(repeats), to_string(dims));
    }
    std::ranges::transform(dims, repeats, dims.begin(), std::multiplies{});
    in.output().dims = std::move(dims);
    in.keep_rows_unless(
        [&](size_t input, size_t rows) { return input != 0 || repeats[rows] != 1; });
    for (size_t axis = 0; axis < repeats.size(); ++axis) {
      if (repeats[axis].mentions(in.batch) && in.dims(0)[axis] != 1) in.keeps_rows = false;
    }
  }

  void run(const Invocation& call) const override {
    const Shape& shape = call.in(0).shape();
    remap(call.in(0), call.out(), nullptr, call.workers,
          [&](size_t axis, int64_t i) { return i % shape[axis]; });
  }
};

struct Pad final : Operator {
  enum class Mode : uint8_t { constant, edge, reflect, wrap } mode;

  explicit Pad(AttributeReader& attributes)
      : Operator({.shape_inputs = {1, 3}, .keeps_layout = true}),
        mode(attributes.choice<Mode>("mode", {"constant", "edge", "reflect", "wrap"})) {}

  /// The padding before each axis, followed by that after each.
  template <class T>
  static std::vector<T> spread(const std::vector<T>& pads, const std::optional<Ints>& axes,
                               size_t rank) {
    const size_t count = axes ? axes->size() : rank;
    if (pads.size() != 2 * count) fail("there are {} pads for {} axes", pads.size(), count);
    std::vector<T> all(2 * rank);
    for (size_t i = 0; i < count; ++i) {
      const size_t axis = axes ? normalize_axis((*axes)[i], rank) : i;
      all[axis] = pads[i];
      all[rank + axis] = pads[count + i];
    }
    return all;
  }

  void infer(Inference& in) const override {
    in.require_movable(0);
    if (in.has(2)) in.require_same_dtype(0, 2);
    Dims dims = in.dims(0);
    const size_t rank = dims.size();
    in.output().dims = unknown_sizes(rank);
    in.output().layout = in.input(0).layout;
    const Dims pads =
        spread(in.integers(1), in.has(3) ? in.numbers(3) : std::optional<Ints>(), rank);
    for (size_t axis = 0; axis < rank; ++axis) {
      const Dim kept = dims[axis] + min(pads[axis], 0) + min(pads[rank + axis], 0);
      dims[axis] = dims[axis] + pads[axis] + pads[rank + axis];
      if (kept.is_number() &&
          (kept.number() < 0 || (mode != Mode::constant && kept == 0 && differ(dims[axis], 0)))) {
        fail("cannot pad {} by {}", to_string(in.dims(0)), to_string(pads));
      }
    }
    in.output().dims = std::move(dims);
    in.keep_rows_unless([&](size_t input, size_t rows) {
      return input != 0 || pads[rows] != 0 || pads[rank + rows] != 0;
    });
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const Ints pads =
        spread(call.in(1).to_vector<int64_t>(),
               call.has(3) ? call.in(3).to_vector<int64_t>() : std::optional<Ints>(), x.rank());
    const uint64_t zero = 0;
    const void* fill = &zero;
    if (call.has(2) && call.in(2).count() != 0) fill = call.in(2).data();
    remap(x, call.out(), fill, call.workers, [&](size_t axis, int64_t index) -> int64_t {
      // Negative pads crop first, and the rest is then padded.
      const int64_t start = std::max<int64_t>(-pads[axis], 0);
      const int64_t size = x.shape()[axis] - start + std::min<int64_t>(pads[x.rank() + axis], 0);
      const int64_t i = index - pads[axis] - start;
      if (i >= 0 && i < size) return start + i;
      const int64_t period = mode == Mode::wrap ? size : std::max<int64_t>(2 * size - 2, 1);
      const int64_t phase = (i % period + period) % period;
      switch (mode) {
        case Mode::constant: return -1;
        case Mode::edge: return start + (i < 0 ? 0 : size - 1);
        default: return start + (phase < size ? phase : period - phase);
      }
    });
  }
};

}  // namespace

std::vector<OpSpec> movement_ops() {
  return {
      spec<Transpose>("Transpose", 1, 1),
      spec<Concat>("Concat", 1, OpSpec::any),
      spec<Split>("Split", 1, 2, OpSpec::any),
      spec<Slice>("Slice", 3, 5),
      spec<Expand>("Expand", 2, 2),
      spec<Tile>("Tile", 2, 2),
      spec<Pad>("Pad", 2, 4),
  };
}

}  // namespace troupe
