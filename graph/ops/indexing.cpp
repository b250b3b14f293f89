// Operators that pick elements by indices held in a tensor.
#include "graph/ops/indexing.hpp"

#include "graph/kernels/copy.hpp"
#include "graph/kernels/reduce.hpp"
#include "graph/kernels/walk.hpp"
#include "graph/kernels/wide.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

/// Reads the second input as positions on axes of the first.
class Indices {
 public:
  explicit Indices(const Invocation& call)
      : call_(call), wide_(converted(call.in(1), DType::int64, call.memory)) {}

  [[nodiscard]] const int64_t* data() const { return wide_.data<int64_t>(); }

  /// Throws unless each `step`th index from `first` on is in range for `axis`.
  void check(size_t axis, int64_t first = 0, int64_t step = 1) const {
    const int64_t size = call_.in(0).shape()[axis];
    for (int64_t i = first, end = wide_.count(); i < end; i += step) {
      if (data()[i] >= -size && data()[i] < size) continue;
      fail("index {} (element {} of {}) is out of range for axis {} of {}", data()[i], i,
           describe(call_.in(1)), axis, describe(call_.in(0)));
    }
  }

 private:
  const Invocation& call_;
  Tensor wide_;
};

int64_t from_front(int64_t index, int64_t size) { return index < 0 ? index + size : index; }

/// Calls `visit(i, position)` with the position in the data that each index `i` names along `axis`.
template <class Visit>
void for_elements(const Invocation& call, int64_t axis, const Visit& visit) {
  const Tensor& data = call.in(0);
  const size_t picked = normalize_axis(axis, data.rank());
  const Indices indices(call);
  Shape strides = data.strides();
  const int64_t step = std::exchange(strides[picked], 0);
  const Walk walk(call.in(1).shape(), {&strides, 1});
  const auto run = [&](const Walk::Offsets& at, int64_t first, int64_t n) {
    // Bytes may alias anything, so the loop works from local copies.
    const auto [start, along, across, size] =
        std::array{at[0], walk.stride(0, 0), step, data.shape()[picked]};
    const int64_t* index = indices.data() + first;
    const Visit own = visit;
    int64_t i = 0;
    for (; i < n; ++i) {
      int64_t place = index[i];
      if (static_cast<uint64_t>(place) >= static_cast<uint64_t>(size)) [[unlikely]] {
        if (place >= 0 || place < -size) break;
        place += size;
      }
      own(first + i, start + i * along + place * across);
    }
    if (i != n) indices.check(picked);
  };
  call.workers.for_ranges(walk.count(), 1,
                          [&](auto first, auto last, auto&) { walk.for_runs(first, last, run); });
}

struct Gather final : Operator {
  int64_t axis;

  explicit Gather(AttributeReader& attributes)
      : Operator({.moved = {0}}), axis(attributes.integer("axis", 0)) {}

  void infer(Inference& in) const override {
    in.require_movable(0);
    in.require_index(1);
    const size_t picked = normalize_axis(axis, in.rank(0));
    Dims dims = in.dims(0);
    dims.insert(dims.erase(dims.begin() + static_cast<int64_t>(picked)), in.dims(1).begin(),
                in.dims(1).end());
    in.output().dims = std::move(dims);
    in.keep_rows_unless([&](size_t input, size_t rows) { return input == 0 && rows == picked; });
  }

  void run(const Invocation& call) const override {
    const Tensor& data = call.in(0);
    const size_t picked = normalize_axis(axis, data.rank());
    const Indices indices(call);
    indices.check(picked);
    const auto around = AroundAxis::of(data.shape(), picked, picked + 1);
    const size_t bytes = static_cast<size_t>(around.inner) * size_of(data.dtype());
    const int64_t count = call.in(1).count();
    const double ns = 1 + static_cast<double>(bytes) * 0.1;
    call.workers.for_ranges(around.outer * count, ns, [&](int64_t first, int64_t last, Scratch&) {
      with_size(bytes, [=, from = data.data(), to = call.out().data(),
                        index = indices.data()](auto size) {
        int64_t slab = first / count * around.length;
        for (int64_t item = first, i = first % count; item < last; i = 0, slab += around.length) {
          for (const int64_t end = std::min(last, item + count - i); item < end; ++item, ++i) {
            copy_item(to, item, from, slab + from_front(index[i], around.length), size);
          }
        }
      });
    });
  }
};

struct GatherElements final : Operator {
  int64_t axis;

  explicit GatherElements(AttributeReader& attributes) : axis(attributes.integer("axis", 0)) {}

  void infer(Inference& in) const override {
    check_element_indices(in, axis);
    in.output().dims = in.dims(1);
  }

  void run(const Invocation& call) const override {
    with_size(size_of(call.out().dtype()), [&](auto size) {
      for_elements(call, axis,
                   [size, from = call.in(0).data(), to = call.out().data()](int64_t i, int64_t at) {
                     copy_item(to, i, from, at, size);
                   });
    });
  }
};

struct GatherND final : Operator {
  int64_t batch_axes;

  explicit GatherND(AttributeReader& attributes)
      : batch_axes(attributes.integer("batch_dims", 0)) {}

  void infer(Inference& in) const override {
    in.output().dims = check_slice_indices(in, batch_axes);
    in.keep_rows_unless([&](size_t input, size_t rows) {
      if (std::cmp_less(rows, batch_axes)) return in.row_axes[0] != in.row_axes[1];
      return input == 0 || rows + 1 == in.rank(1);
    });
  }

  void run(const Invocation& call) const override {
    const Parts parts = indexed_slices(call, batch_axes);
    const size_t bytes = static_cast<size_t>(parts.elements) * size_of(call.out().dtype());
    const double ns = 1 + static_cast<double>(bytes) * 0.1;
    call.workers.for_ranges(
        parts.positions.count(), ns, [&](int64_t first, int64_t last, Scratch&) {
          with_size(bytes, [=, from = call.in(0).data(), to = call.out().data(),
                            positions = parts.positions.data<int64_t>()](auto size) {
            for (int64_t i = first; i < last; ++i) copy_item(to, i, from, positions[i], size);
          });
        });
  }
};

/// Reverses the start of each sequence of a batch, as far as its length.
struct ReverseSequence final : Operator {
  size_t batch_axis;

  explicit ReverseSequence(AttributeReader& attributes)
      : Operator({.tiled = false}), batch_axis(attributes.flag("batch_axis", true) ? 1 : 0) {
    if (attributes.flag("time_axis") != (batch_axis == 0)) fail("batch_axis and time_axis are one");
  }

  void infer(Inference& in) const override {
    in.require_movable(0);
    in.require_index(1);
    in.require_rank(0, 2);
    in.require_dims(1, {in.dims(0)[batch_axis]});
    in.output().dims = in.dims(0);
    in.keep_rows_unless([&](size_t input, size_t rows) {
      return input == 0 ? rows != batch_axis || !in.row_axes[1] : !in.row_axes[0];
    });
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const Shape strides = strides_of({x.shape()[0], x.shape()[1]});
    const int64_t steps = x.shape()[1 - batch_axis];
    const size_t bytes = static_cast<size_t>(x.shape().count(2)) * size_of(x.dtype());
    int64_t start = 0;
    for (const int64_t length : call.in(1).to_vector<int64_t>()) {
      if (length < 0 || length > steps)
        fail("a length is {}, but there are {} steps", length, steps);
      for (int64_t t = 0; t < steps; ++t) {
        copy_item(call.out().data(), start + t * strides[1 - batch_axis], x.data(),
                  start + (t < length ? length - 1 - t : t) * strides[1 - batch_axis], bytes);
      }
      start += strides[batch_axis];
    }
  }
};

struct NonZero final : Operator {
  NonZero() : Operator({.dynamic = true, .tiled = false}) {}

  void infer(Inference& in) const override {
    in.output().dtype = DType::int64;
    in.require_comparable(0);
    in.output().dims = Dims{static_cast<int64_t>(in.rank(0)), Dim::size()};
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const Tensor flags = converted(x, DType::boolean, call.memory);
    const auto* set = flags.data<uint8_t>();
    const int64_t found = x.count() - std::count(set, set + x.count(), 0);
    const auto rank = static_cast<int64_t>(x.rank());
    call.outputs[0] = call.memory.tensor(DType::int64, {rank, found});
    if (rank == 0 || found == 0) return;
    auto* column = call.out().data<int64_t>();
    const int64_t width = x.shape().back();
    for (int64_t row = 0, rows = x.count() / width; row < rows; ++row, set += width) {
      int64_t* last = column + (rank - 1) * found;
      int64_t n = 0;
      for (int64_t i = 0; i < width; ++i) {
        if (set[i] != 0) last[n++] = i;
      }
      int64_t rest = row;
      for (size_t axis = x.rank() - 1; n != 0 && axis-- > 0; rest /= x.shape()[axis]) {
        std::fill_n(column + static_cast<int64_t>(axis) * found, n, rest % x.shape()[axis]);
      }
      column += n;
    }
  }
};

}  // namespace

void check_element_indices(Inference& in, int64_t axis) {
  in.require_movable(0);
  in.require_index(1);
  in.require_rank(1, in.rank(0), in.rank(0));
  const size_t picked = normalize_axis(axis, in.rank(0));
  for (size_t a = 0; a < in.rank(0); ++a) {
    if (a != picked && differ(min(in.dims(0)[a], in.dims(1)[a]), in.dims(1)[a])) {
      fail("the indices {} are larger than the data {}", to_string(in.dims(1)),
           to_string(in.dims(0)));
    }
  }
  in.keep_rows_unless([&](size_t input, size_t rows) {
    return input == 0 ? rows == picked || in.dims(1)[rows] != in.dims(0)[rows]
                      : rows != picked && in.row_axes[0] != rows;
  });
}

Parts indexed_elements(const Invocation& call, int64_t axis) {
  const Tensor positions = call.memory.tensor(DType::int64, call.in(1).shape());
  for_elements(call, axis,
               [out = positions.data<int64_t>()](int64_t i, int64_t at) { out[i] = at; });
  return {positions, 1};
}

Dims check_slice_indices(const Inference& in, int64_t batch_axes) {
  in.require_movable(0);
  in.require_index(1);
  const Dims& data = in.dims(0);
  Dims dims = in.dims(1);
  if (!dims.empty() && !dims.back().is_number()) throw Inference::NotKnownYet{};
  if (batch_axes < 0 || batch_axes >= std::ssize(dims) ||
      dims.back().number() > std::ssize(data) - batch_axes ||
      !std::equal(dims.begin(), dims.begin() + batch_axes, data.begin(), std::not_fn(differ))) {
    fail("the indices {} do not fit the data {}", to_string(dims), to_string(data));
  }
  const int64_t indexed = batch_axes + dims.back().number();
  dims.pop_back();
  dims.insert(dims.end(), data.begin() + indexed, data.end());
  return dims;
}

Parts indexed_slices(const Invocation& call, int64_t batch_axes) {
  const Shape& data = call.in(0).shape();
  const Shape& shape = call.in(1).shape();
  const auto first = static_cast<size_t>(batch_axes);
  const size_t last = first + static_cast<size_t>(shape.back());
  const Indices indices(call);
  for (size_t axis = first; axis < last; ++axis) {
    indices.check(axis, static_cast<int64_t>(axis - first), shape.back());
  }
  const Tensor positions = call.memory.tensor(DType::int64, {shape.count(0, shape.size() - 1)});
  const int64_t each = shape.count(first, shape.size() - 1);
  const int64_t* index = indices.data();
  for (int64_t i = 0, count = positions.count(); i < count; ++i) {
    int64_t position = first == 0 ? 0 : i / each;
    for (size_t axis = first; axis < last; ++axis) {
      position = position * data[axis] + from_front(*index++, data[axis]);
    }
    positions.data<int64_t>()[i] = position;
  }
  return {positions, data.count(last)};
}

std::vector<OpSpec> indexing_ops() {
  return {
      spec<Gather>("Gather", 2, 2),     spec<GatherElements>("GatherElements", 2, 2),
      spec<GatherND>("GatherND", 2, 2), spec<ReverseSequence>("ReverseSequence", 2, 2),
      spec<NonZero>("NonZero", 1, 1),
  };
}

}  // namespace troupe
