// Operators that give their first input with some elements overwritten or rearranged.
#include "graph/kernels/copy.hpp"
#include "graph/kernels/wide.hpp"
#include "graph/ops/indexing.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

/// Updates are applied in order, so the last of several for one place stands.
class Scatter : public Operator {
 public:
  explicit Scatter(AttributeReader& attributes)
      : Operator({.in_place = {0}, .tiled = false}),
        merge_(attributes.choice<Merge>("reduction", {"none", "add", "mul", "max", "min"})) {}

 protected:
  void check_updates(Inference& in, const Dims& expected) const {
    if (merge_ != Merge::none) in.require_numeric(0);
    in.require_same_dtype(0, 2);
    in.require_dims(2, expected);
    in.output().dims = in.dims(0);
  }

  void scatter(const Invocation& call, const Parts& parts) const {
    const std::span positions = parts.positions.elements<int64_t>();
    const int64_t n = parts.elements;
    if (merge_ == Merge::none) {
      convert(call.in(0), call.out());
      const size_t bytes = static_cast<size_t>(n) * size_of(call.out().dtype());
      return with_size(bytes, [=, from = call.in(2).data(), to = call.out().data()](auto size) {
        int64_t i = 0;
        for (const int64_t position : positions) copy_item(to, position, from, i++, size);
      });
    }
    with_elements(call.in(2), call.memory, [&]<class T>(const T* update) {
      const Tensor result = room_as(call.out(), dtype_of<T>, call.memory);
      convert(call.in(0), result);
      for (const int64_t position : positions) {
        for (T& x : std::span(result.data<T>() + position * n, static_cast<size_t>(n))) {
          x = merged(x, *update++);
        }
      }
      convert(result, call.out());
    });
  }

 private:
  enum class Merge : uint8_t { none, add, multiply, max, min };

  template <class T>
  [[nodiscard]] T merged(T a, T b) const {
    switch (merge_) {
      case Merge::add: return wrapping(a, b, std::plus{});
      case Merge::multiply: return wrapping(a, b, std::multiplies{});
      default: return (merge_ == Merge::max ? b > a : b < a) || is_nan(b) ? b : a;
    }
  }

  Merge merge_;
};

struct ScatterElements final : Scatter {
  int64_t axis;

  explicit ScatterElements(AttributeReader& attributes)
      : Scatter(attributes), axis(attributes.integer("axis", 0)) {}

  void infer(Inference& in) const override {
    check_element_indices(in, axis);
    check_updates(in, in.dims(1));
    if (!in.row_axes.empty() && in.row_axes[0] != in.row_axes[1]) in.keeps_rows = false;
  }

  void run(const Invocation& call) const override { scatter(call, indexed_elements(call, axis)); }
};

struct ScatterND final : Scatter {
  using Scatter::Scatter;

  void infer(Inference& in) const override {
    in.require_movable(0);
    in.output().dims = in.dims(0);
    check_updates(in, check_slice_indices(in, 0));
  }

  void run(const Invocation& call) const override { scatter(call, indexed_slices(call, 0)); }
};

struct Trilu final : Operator {
  bool upper;

  explicit Trilu(AttributeReader& attributes) : upper(attributes.flag("upper", true)) {}

  void infer(Inference& in) const override {
    in.require_movable(0);
    in.require_rank(0, 2);
    in.output().dims = in.dims(0);
    if (in.has(1)) in.require_scalar(1);
    in.keep_rows_unless(
        [&](size_t input, size_t rows) { return input != 0 || rows + 2 >= in.rank(0); });
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const int64_t height = x.shape()[x.rank() - 2];
    const int64_t width = x.shape().back();
    const int64_t diagonal =
        call.has(1) ? std::clamp(call.in(1).item<int64_t>(), -height, width) : 0;
    const auto size = static_cast<int64_t>(size_of(x.dtype()));
    const double ns = 10 + static_cast<double>(width * size) * 0.1;
    call.workers.for_ranges(x.count() / width, ns, [&](int64_t first, int64_t last, Scratch&) {
      for (int64_t row = first; row < last; ++row) {
        const int64_t edge =
            std::clamp<int64_t>(row % height + diagonal + (upper ? 0 : 1), 0, width);
        const int64_t kept = (row * width + (upper ? edge : 0)) * size;
        const int64_t zeroed = (row * width + (upper ? 0 : edge)) * size;
        std::copy_n(x.data() + kept, (upper ? width - edge : edge) * size,
                    call.out().data() + kept);
        std::fill_n(call.out().data() + zeroed, (upper ? edge : width - edge) * size, std::byte{});
      }
    });
  }
};

/// DepthToSpace, or its inverse.
struct Blocks final : Operator {
  bool to_space;
  int64_t block;
  bool depth_first = false;

  Blocks(AttributeReader& attributes, bool is_to_space)
      : to_space(is_to_space), block(attributes.require<int64_t>("blocksize")) {
    if (block < 1) fail("blocksize is {}", block);
    if (to_space) depth_first = attributes.choice<int>("mode", {"DCR", "CRD"}) == 1;
  }

  void infer(Inference& in) const override {
    in.require_movable(0);
    in.require_rank(0, 4, 4);
    const Dims& x = in.dims(0);
    const Dims dims = to_space ? Dims{x[0], x[1] / block / block, x[2] * block, x[3] * block}
                               : Dims{x[0], x[1] * block * block, x[2] / block, x[3] / block};
    if (differ(product(dims, 1), product(x, 1))) {
      fail("{} does not divide into blocks of {}", to_string(x), block);
    }
    in.output().dims = dims;
    in.keep_leading_rows();
  }

  void run(const Invocation& call) const override {
    const Tensor& deep = to_space ? call.in(0) : call.out();
    const Tensor& wide = to_space ? call.out() : call.in(0);
    const int64_t channels = wide.shape()[1];
    const Shape d = deep.strides();
    const Shape w = wide.strides();
    // Rows of the deep tensor are innermost, as they are longer than a block.
    const Shape sizes{deep.shape()[0], channels, deep.shape()[2], block, block, deep.shape()[3]};
    const int64_t column = depth_first ? d[1] : d[1] * channels;
    const Strided in_deep{
        deep, {d[0], depth_first ? d[1] * block * block : d[1], d[2], column * block, column, 1}};
    const Strided in_wide{wide, {w[0], w[1], w[2] * block, w[2], 1, block}};
    copy_strided(sizes, to_space ? in_deep : in_wide, to_space ? in_wide : in_deep, call.workers);
  }
};

}  // namespace

std::vector<OpSpec> scatter_ops() {
  return {
      spec<ScatterElements>("ScatterElements", 3, 3),
      spec<ScatterND>("ScatterND", 3, 3),
      spec<Trilu>("Trilu", 1, 2),
      spec<Blocks>("DepthToSpace", 1, 1, 1, true),
      spec<Blocks>("SpaceToDepth", 1, 1, 1, false),
  };
}

}  // namespace troupe
