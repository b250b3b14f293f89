// Operators that read or change only a shape. Their rules say everything, so none has a kernel.
#include "graph/ops/shape.hpp"

#include "graph/ops/registry.hpp"

namespace troupe {

void ShapeFormula::infer(Inference& in) const {
  Type result = Type::tensor(result_.dtype, result_.dims);
  in.output() = result;
  Dims contents = result_.contents.value_or(Dims{});
  for (Dim& element : contents) {
    element = element.substitute([&](const Dim& symbol) {
      const Binding& binding = *std::ranges::find(bindings_, symbol, &Binding::symbol);
      in.require_rank(binding.input, binding.axis + 1);
      return in.dims(binding.input)[binding.axis];
    });
  }
  in.output().contents = std::move(contents);
}

namespace {

struct RuleOnly : Operator {
  using Operator::Operator;
  void run(const Invocation& /*call*/) const final {}
};

struct ShapeOf final : RuleOnly {
  int64_t start;
  int64_t end;

  explicit ShapeOf(AttributeReader& attributes)
      : RuleOnly({.reads_only_shapes = true}),
        start(attributes.integer("start", 0)),
        end(attributes.integer("end", INT64_MAX)) {}

  void infer(Inference& in) const override {
    in.output() = Type::tensor(DType::int64, Dims{Dim::size()});
    const Dims& dims = in.dims(0);
    const auto at = [&](int64_t i) {
      return std::clamp<int64_t>(i < 0 ? i + std::ssize(dims) : i, 0, std::ssize(dims));
    };
    Dims part(dims.begin() + at(start), dims.begin() + std::max(at(start), at(end)));
    in.output().dims = Dims{std::ssize(part)};
    in.output().contents = std::move(part);
  }
};

struct Size final : RuleOnly {
  Size() : RuleOnly({.reads_only_shapes = true}) {}

  void infer(Inference& in) const override {
    in.output() = Type::tensor(DType::int64, Dims{});
    in.output().contents = Dims{product(in.dims(0))};
  }
};

struct View : RuleOnly {
  View() : RuleOnly({.shape_inputs = {1}, .moved = {0}, .view = true, .sized_by_batch = true}) {}

  void infer(Inference& in) const final {
    const Dims dims = reshape(in);
    in.output().dims = dims;
    // Rows stay apart if as many elements come before their axis as before.
    in.keep_rows_unless([&](size_t input, size_t axis) {
      const auto moved =
          std::ranges::find_if(dims, [&](const Dim& d) { return d.mentions(in.batch); });
      return input != 0 || product(dims, 0, static_cast<size_t>(moved - dims.begin())) !=
                               product(in.dims(0), 0, axis);
    });
  }

  [[nodiscard]] virtual Dims reshape(const Inference& in) const = 0;
};

struct Reshape final : View {
  bool allow_zero;

  explicit Reshape(AttributeReader& attributes) : allow_zero(attributes.flag("allowzero")) {}

  [[nodiscard]] Dims reshape(const Inference& in) const override {
    const Dims target = in.integers(1);
    const Dims& from = in.dims(0);
    const auto refuse = [&] {
      fail("cannot reshape {} to {}", to_string(from), to_string(target));
    };
    Dims dims = target;
    std::optional<size_t> open;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      Dim& dim = dims[axis];
      if (dim == -1 && !open) {
        open = axis;
        dim = 1;
      } else if (dim == 0 && !allow_zero) {
        if (axis >= from.size()) refuse();
        dim = from[axis];
      } else if (!dim.is_size()) {
        if (dim.is_number()) refuse();
        dim = Dim::size();
      }
    }
    if (open) {
      if (product(dims) == 0) refuse();
      dims[*open] = product(from) / product(dims);
    }
    if (differ(product(dims), product(from))) refuse();
    return dims;
  }
};

struct Flatten final : View {
  int64_t axis;

  explicit Flatten(AttributeReader& attributes) : axis(attributes.integer("axis", 1)) {}

  [[nodiscard]] Dims reshape(const Inference& in) const override {
    const Dims& dims = in.dims(0);
    const size_t cut = axis == std::ssize(dims) ? dims.size() : normalize_axis(axis, dims.size());
    return {product(dims, 0, cut), product(dims, cut)};
  }
};

struct Squeeze final : View {
  [[nodiscard]] Dims reshape(const Inference& in) const override {
    const Dims& from = in.dims(0);
    const Ints axes = in.has(1) ? in.numbers(1) : Ints{};
    if (axes.empty() && !all_numbers(from)) throw Inference::NotKnownYet{};
    const auto listed = axis_flags(axes, from.size());
    Dims dims;
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (listed[axis] && differ(from[axis], 1)) {
        fail("cannot squeeze axis {} of {}", axis, to_string(from));
      }
      if (axes.empty() ? from[axis] != 1 : !listed[axis]) dims.push_back(from[axis]);
    }
    return dims;
  }
};

struct Unsqueeze final : View {
  [[nodiscard]] Dims reshape(const Inference& in) const override {
    const Ints axes = in.numbers(1);
    auto next = in.dims(0).begin();
    Dims dims;
    for (const bool added : axis_flags(axes, in.rank(0) + axes.size())) {
      dims.push_back(added ? 1 : *next++);
    }
    return dims;
  }
};

}  // namespace

std::vector<OpSpec> shape_ops() {
  return {
      spec<ShapeOf>("Shape", 1, 1),   spec<Size>("Size", 1, 1),
      spec<Reshape>("Reshape", 2, 2), spec<Flatten>("Flatten", 1, 1),
      spec<Squeeze>("Squeeze", 1, 2), spec<Unsqueeze>("Unsqueeze", 2, 2),
  };
}

}  // namespace troupe
