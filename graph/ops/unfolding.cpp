// Operators that spread windows back over an image, and pools that look at each tap by itself.
#include <cmath>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/matmul.hpp"
#include "graph/kernels/wide.hpp"
#include "graph/ops/registry.hpp"
#include "graph/ops/window.hpp"

namespace troupe {
namespace {

int64_t pixels_of(const Geometry& g, int64_t Geometry::Axis::* size) {
  return g.axes[0].*size * g.axes[1].*size * g.axes[2].*size;
}

/// Adds one tap's value at each position of the window to the pixel that it lies on. The tap is
/// given by its place along each axis.
void add_tap(const Geometry& g, const std::array<int64_t, 3>& tap, const float* values,
             float* plane) {
  const auto& [depth, height, width] = g.axes;
  const int64_t shift = width.start(0) + tap[2] * width.dilation;
  const int64_t stride = width.stride;
  const int64_t first = std::max<int64_t>(ceil_div(-shift, stride), 0);
  const int64_t last = std::min(ceil_div(width.in - shift, stride), width.out);
  for (int64_t layer = 0; layer < depth.out; ++layer) {
    const int64_t z = depth.start(layer) + tap[0] * depth.dilation;
    for (int64_t row = 0; row < height.out; ++row, values += width.out) {
      const int64_t y = height.start(row) + tap[1] * height.dilation;
      if (z < 0 || z >= depth.in || y < 0 || y >= height.in) continue;
      float* out = plane + (z * height.in + y) * width.in;
      for (int64_t x = first; x < last; ++x) out[x * stride + shift] += values[x];
    }
  }
}

/// Sums [planes, taps, positions] `columns` into `planes` images, each starting from its bias.
void fold_columns(const Geometry& g, int64_t planes, const float* columns, const float* bias,
                  float* out, Workers& workers) {
  const int64_t pixels = pixels_of(g, &Geometry::Axis::in);
  const int64_t positions = pixels_of(g, &Geometry::Axis::out);
  const auto ns = static_cast<double>(pixels + g.taps() * positions) * 0.4;
  workers.for_ranges(planes, ns, [&](int64_t first, int64_t last, Scratch&) {
    for (int64_t plane = first; plane < last; ++plane) {
      std::fill_n(out + plane * pixels, pixels, bias != nullptr ? bias[plane] : 0);
      const float* values = columns + plane * g.taps() * positions;
      for (int64_t z = 0; z < g.axes[0].kernel; ++z) {
        for (int64_t y = 0; y < g.axes[1].kernel; ++y) {
          for (int64_t x = 0; x < g.axes[2].kernel; ++x, values += positions) {
            add_tap(g, {z, y, x}, values, out + plane * pixels);
          }
        }
      }
    }
  });
}

Dims spatial(const Dims& dims) { return {dims.begin() + 2, dims.end()}; }

struct ConvTranspose final : Operator {
  Window window;
  int64_t groups;
  Ints extra;
  Ints asked;

  explicit ConvTranspose(AttributeReader& attributes)
      : window(attributes),
        groups(attributes.integer("group", 1)),
        extra(read_sizes(attributes, "output_padding", 0)),
        asked(read_sizes(attributes, "output_shape", 0)) {
    attributes.integers("kernel_shape");  // The weights say as much.
    if (groups < 1) fail("group is {}", groups);
    if (!asked.empty()) window.pad_to_fit();
  }

  void infer(Inference& in) const override {
    in.require_float32(0);
    in.require_same_dtype(0, 1);
    in.require_rank(0, 3);
    const Dims& x = in.dims(0);
    const Dims& w = in.dims(1);
    if (w.size() != x.size() || product(w) == 0 || differ(w[0], x[1]) ||
        differ(w[0] / groups * groups, w[0])) {
      fail("the weights {} in {} group(s) do not fit the input {}", to_string(w), groups,
           to_string(x));
    }
    Dims dims = window.input(x, spatial(w), extra);
    dims[1] = w[1] * groups;
    if (!asked.empty()) {
      if (asked.size() + 2 < dims.size()) fail("output_shape {} is too short", format_list(asked));
      std::copy(asked.end() - std::ssize(dims) + 2, asked.end(), dims.begin() + 2);
    }
    if (in.has(2)) in.require_same_dtype(0, 2);
    if (in.has(2)) in.require_dims(2, {dims[1]});
    in.output().dims = std::move(dims);
    in.multiply_adds = product(x) * product(w, 1);
    in.keep_leading_rows();
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const Tensor& out = call.out();
    const Shape& w = call.in(1).shape();
    Shape fitted = out.shape();
    for (size_t i = 0; i < extra.size(); ++i) fitted[2 + i] -= extra[i];
    Geometry g = window.geometry(fitted, {w.begin() + 2, w.end()}, x.shape());
    for (size_t i = 0; i < extra.size(); ++i) g.axes[3 - extra.size() + i].in += extra[i];

    const int64_t depth = w[0] / groups;
    const int64_t positions = x.shape().count(2);
    const Tensor weights = call.memory.tensor(DType::float32, {groups, w.count(1), depth});
    permute(call.in(1).reshaped({groups, depth, w.count(1)}), Ints{0, 2, 1}, weights, call.workers);
    const Tensor columns = call.memory.tensor(DType::float32, {groups, w.count(1), positions});
    for (int64_t image = 0; image < g.batch; ++image) {
      const float* in = x.data<float>() + image * x.shape().count(1);
      if (positions != 0) {
        matmul(weights, {DType::float32, {groups, depth, positions}, in, nullptr}, columns,
               call.workers);
      }
      fold_columns(g, out.shape()[1], columns.data<float>(),
                   call.has(2) ? call.in(2).data<float>() : nullptr,
                   out.data<float>() + image * out.shape().count(1), call.workers);
    }
  }
};

struct Col2Im final : Operator {
  Window window;

  explicit Col2Im(AttributeReader& attributes)
      : Operator({.shape_inputs = {1, 2}}), window(attributes) {}

  void infer(Inference& in) const override {
    in.require_float32(0);
    in.require_rank(0, 3, 3);
    const Dims& x = in.dims(0);
    const Dims block = in.sizes(2);
    Dims dims = in.sizes(1);
    dims.insert(dims.begin(), {x[0], x[1] / product(block)});
    in.require_dims(0, {x[0], dims[1] * product(block), product(window.output(dims, block), 2)});
    in.output().dims = std::move(dims);
    in.keep_leading_rows();
  }

  void run(const Invocation& call) const override {
    const Shape& shape = call.out().shape();
    const Ints block = call.in(2).to_vector<int64_t>();
    const Shape positions = to_shape(window.output(to_dims(shape), {block.begin(), block.end()}));
    fold_columns(window.geometry(shape, block, positions), shape.count(0, 2),
                 call.in(0).data<float>(), nullptr, call.out().data<float>(), call.workers);
  }
};

/// The indices are positions in the whole output, as MaxPool gives them for its input.
struct MaxUnpool final : Operator {
  Window window;
  Ints kernel;

  explicit MaxUnpool(AttributeReader& attributes)
      : Operator({.shape_inputs = {2}, .tiled = false}),
        window(attributes),
        kernel(read_sizes(attributes, "kernel_shape", 1)) {}

  void infer(Inference& in) const override {
    in.require_numeric(0);
    in.require_index(1);
    in.require_dims(1, in.dims(0));
    in.output().dims =
        in.has(2) ? in.sizes(2) : window.input(in.dims(0), {kernel.begin(), kernel.end()}, {});
  }

  void run(const Invocation& call) const override {
    const Tensor& out = call.out();
    const Tensor indices = converted(call.in(1), DType::int64, call.memory);
    std::memset(out.data(), 0, out.bytes());
    int64_t i = 0;
    for (const int64_t index : indices.elements<int64_t>()) {
      if (index < 0 || index >= out.count())
        fail("index {} is out of range for {}", index, describe(out));
      copy_item(out.data(), index, call.in(0).data(), i++, size_of(out.dtype()));
    }
  }
};

class PlanePool : public Operator {
 public:
  explicit PlanePool(AttributeReader& attributes)
      : window_(attributes),
        kernel_(read_sizes(attributes, "kernel_shape", 1)),
        round_up_(attributes.flag("ceil_mode")) {}

 protected:
  void set_outputs(Inference& in) const {
    in.require_float32(0);
    const Dims kernel(kernel_.begin(), kernel_.end());
    const Dims dims = window_.output(in.dims(0), kernel, round_up_);
    in.multiply_adds = product(dims) * product(kernel);
    for (Type& output : in.outputs) output.dims = dims;
  }

  /// Calls `pool(at, for_taps)` for each element of the output, where `for_taps(visit)` calls
  /// `visit` with the position in the input of each tap of its window.
  template <class Body>
  void for_windows(const Invocation& call, const Body& pool) const {
    Geometry g = window_.geometry(call.in(0).shape(), kernel_, call.out().shape());
    g.batch *= g.in_channels;
    const auto ns = static_cast<double>(10 + 2 * g.taps());
    call.workers.for_ranges(g.out_pixels(), ns, [&](int64_t first, int64_t last, Scratch&) {
      for (auto cursor = g.cursor_at(first); first < last; ++first, g.advance(cursor)) {
        pool(first, [&](const auto& visit) {
          g.for_window_rows(cursor, [&](int64_t /*tap*/, int64_t pixel, int64_t n) {
            for (int64_t i = 0; i < n; ++i) visit(pixel + i * g.axes[2].dilation);
          });
        });
      }
    });
  }

 private:
  Window window_;
  Ints kernel_;
  bool round_up_;
};

struct MaxPoolWithIndices final : PlanePool {
  bool column_major;

  explicit MaxPoolWithIndices(AttributeReader& attributes)
      : PlanePool(attributes), column_major(attributes.flag("storage_order")) {}

  void infer(Inference& in) const override {
    in.output(1).dtype = DType::int64;
    set_outputs(in);
  }

  /// The position of an element when the spatial axes of each plane are stored in reverse.
  static int64_t transposed(int64_t position, const Shape& shape) {
    int64_t within = 0;
    for (size_t axis = shape.size(); axis-- > 2; position /= shape[axis]) {
      within = within * shape[axis] + position % shape[axis];
    }
    return position * shape.count(2) + within;
  }

  void run(const Invocation& call) const override {
    const float* x = call.in(0).data<float>();
    for_windows(call, [&](int64_t at, const auto& for_taps) {
      int64_t best = -1;
      for_taps([&](int64_t tap) { best = best < 0 || is_before(x[best], x[tap]) ? tap : best; });
      call.out().data<float>()[at] = best < 0 ? -INFINITY : x[best];
      call.out(1).data<int64_t>()[at] =
          column_major && best >= 0 ? transposed(best, call.in(0).shape()) : best;
    });
  }
};

struct LpPool final : PlanePool {
  double p;

  explicit LpPool(AttributeReader& attributes)
      : PlanePool(attributes), p(static_cast<double>(attributes.integer("p", 2))) {}

  void infer(Inference& in) const override {
    set_outputs(in);
    in.keep_leading_rows();
  }

  void run(const Invocation& call) const override {
    const float* x = call.in(0).data<float>();
    for_windows(call, [&](int64_t at, const auto& for_taps) {
      double sum = 0;
      for_taps([&](int64_t tap) { sum += std::pow(std::abs(double{x[tap]}), p); });
      call.out().data<float>()[at] = static_cast<float>(std::pow(sum, 1 / p));
    });
  }
};

}  // namespace

std::vector<OpSpec> unfolding_ops() {
  return {
      spec<ConvTranspose>("ConvTranspose", 2, 3),
      spec<Col2Im>("Col2Im", 3, 3),
      spec<MaxUnpool>("MaxUnpool", 2, 3),
      spec<MaxPoolWithIndices>("MaxPool", 1, 1, 2),
      spec<LpPool>("LpPool", 1, 1),
  };
}

}  // namespace troupe
