// Operators that pick elements by indices held in a tensor.
#include <cstring>

#include "graph/kernels/reduce.hpp"
#include "graph/kernels/walk.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

/// Element `i` of `indices` as a position on an axis of `data`. Throws if it is out of range.
int64_t index_at(const Tensor& indices, int64_t i, const Tensor& data, size_t axis) {
  const int64_t index =
      indices.dtype() == DType::int64 ? indices.data<int64_t>()[i] : indices.data<int32_t>()[i];
  const int64_t size = data.shape()[axis];
  if (index < -size || index >= size) {
    fail("index {} (element {} of {}) is out of range for axis {} of {}", index, i,
         describe(indices), axis, describe(data));
  }
  return index < 0 ? index + size : index;
}

struct Gather final : Operator {
  int64_t axis;

  explicit Gather(AttributeReader& attributes)
      : Operator({.moved = {0}}), axis(attributes.integer("axis", 0)) {}

  void infer(Inference& in) const override {
    in.require_numeric(0);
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
    const Tensor& indices = call.in(1);
    const size_t picked = normalize_axis(axis, data.rank());
    const auto [outer, length, inner] = AroundAxis::of(data.shape(), picked, picked + 1);
    const int64_t bytes = inner * static_cast<int64_t>(size_of(data.dtype()));
    const int64_t count = indices.count();
    const double ns = 10 + static_cast<double>(bytes) * 0.1;
    call.workers.for_ranges(outer * count, ns, [&, size = length](auto first, auto last, auto&) {
      int64_t slab = first / count;
      int64_t i = first % count;
      for (int64_t item = first; item < last; ++item) {
        const int64_t row = slab * size + index_at(indices, i, data, picked);
        std::copy_n(data.data() + row * bytes, bytes, call.out().data() + item * bytes);
        if (++i == count) {
          i = 0;
          ++slab;
        }
      }
    });
  }
};

struct GatherElements final : Operator {
  int64_t axis;

  explicit GatherElements(AttributeReader& attributes) : axis(attributes.integer("axis", 0)) {}

  void infer(Inference& in) const override {
    in.require_numeric(0);
    in.require_index(1);
    in.require_rank(1, in.rank(0), in.rank(0));
    const size_t picked = normalize_axis(axis, in.rank(0));
    for (size_t a = 0; a < in.rank(0); ++a) {
      if (a != picked && differ(min(in.dims(0)[a], in.dims(1)[a]), in.dims(1)[a])) {
        fail("the indices {} are larger than the data {}", to_string(in.dims(1)),
             to_string(in.dims(0)));
      }
    }
    in.output().dims = in.dims(1);
    in.keep_rows_unless([&](size_t input, size_t rows) {
      return input == 0 ? rows == picked || in.dims(1)[rows] != in.dims(0)[rows]
                        : rows != picked && in.row_axes[0] != rows;
    });
  }

  void run(const Invocation& call) const override {
    const Tensor& data = call.in(0);
    const Tensor& indices = call.in(1);
    const size_t picked = normalize_axis(axis, data.rank());
    const auto size = static_cast<int64_t>(size_of(data.dtype()));
    Shape strides = data.strides();
    const int64_t step = std::exchange(strides[picked], 0);
    const Walk walk(indices.shape(), {&strides, 1});
    const auto run = [&](const Walk::Offsets& at, int64_t first, int64_t n) {
      for (int64_t i = 0; i < n; ++i) {
        const int64_t from =
            at[0] + i * walk.stride(0, 0) + index_at(indices, first + i, data, picked) * step;
        std::copy_n(data.data() + from * size, size, call.out().data() + (first + i) * size);
      }
    };
    call.workers.for_ranges(walk.count(), 5,
                            [&](auto first, auto last, auto&) { walk.for_runs(first, last, run); });
  }
};

struct NonZero final : Operator {
  NonZero() : Operator({.dynamic = true, .tiled = false}) {}

  void infer(Inference& in) const override {
    in.output().dtype = DType::int64;
    in.require_numeric(0);
    in.output().dims = Dims{static_cast<int64_t>(in.rank(0)), Dim::size()};
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const Tensor flags = call.memory.tensor(DType::boolean, x.shape());
    convert(x.dtype(), x.data(), DType::boolean, flags.data(), static_cast<size_t>(x.count()));
    const auto* set = flags.data<uint8_t>();
    const int64_t found = x.count() - std::count(set, set + x.count(), 0);
    const auto rank = static_cast<int64_t>(x.rank());
    call.outputs[0] = call.memory.tensor(DType::int64, {rank, found});
    auto* column = call.out().data<int64_t>();
    for (int64_t i = 0; i < x.count() && rank > 0; ++i) {
      if (set[i] == 0) continue;
      int64_t rest = i;
      for (size_t axis = x.rank(); axis-- > 0; rest /= x.shape()[axis]) {
        column[static_cast<int64_t>(axis) * found] = rest % x.shape()[axis];
      }
      ++column;
    }
  }
};

}  // namespace

std::vector<OpSpec> indexing_ops() {
  return {
      spec<Gather>("Gather", 2, 2),
      spec<GatherElements>("GatherElements", 2, 2),
      spec<NonZero>("NonZero", 1, 1),
  };
}

}  // namespace troupe
