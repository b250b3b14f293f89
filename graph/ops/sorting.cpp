// Operators that put elements in order and keep some of them.
#include <numeric>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/reduce.hpp"
#include "graph/kernels/wide.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

Tensor integers(const Ints& values, const Shape& shape, Allocator& memory) {
  Tensor tensor = memory.tensor(DType::int64, shape);
  std::ranges::copy(values, tensor.data<int64_t>());
  return tensor;
}

/// Of equal elements the first comes first, and NaN is the largest.
struct TopK final : Operator {
  int64_t axis;
  bool largest;

  explicit TopK(AttributeReader& attributes)
      : Operator({.shape_inputs = {1}}),
        axis(attributes.integer("axis", -1)),
        largest(attributes.flag("largest", true)) {
    attributes.flag("sorted");  // They always are.
  }

  void infer(Inference& in) const override {
    if (in.outputs.size() > 1) in.output(1).dtype = DType::int64;
    in.require_numeric(0);
    in.require_scalar(1);
    Dims dims = in.dims(0);
    const size_t along = normalize_axis(axis, dims.size());
    const Dim k = in.sizes(1)[0];
    if (differ(min(k, dims[along]), k)) {
      fail("k is {}, but axis {} of {} is shorter", k.number(), along, to_string(dims));
    }
    dims[along] = k;
    for (Type& output : in.outputs) output.dims = dims;
    in.keep_rows_unless([&](size_t input, size_t rows) { return input != 0 || rows == along; });
  }

  /// Leaves the `k` best of a line in `best`, in order. It keeps up to twice as many candidates,
  /// so that most elements cost one comparison with the worst of the last `k` to be chosen.
  template <bool Largest, class T>
  static void select(const T* x, AroundAxis line, size_t k,
                     std::vector<std::pair<T, int64_t>>& best) {
    const auto beats = [](T a, T b) { return Largest ? is_before(b, a) : is_before(a, b); };
    const auto order = [&](const auto& a, const auto& b) {
      return beats(a.first, b.first) || (!beats(b.first, a.first) && a.second < b.second);
    };
    const auto trim = [&] {
      std::ranges::nth_element(best, best.begin() + static_cast<int64_t>(k) - 1, order);
      best.resize(k);
      return best.back().first;
    };
    best.clear();
    int64_t i = 0;
    for (; best.size() < k; ++i) best.emplace_back(x[i * line.inner], i);
    // A few are kept in order instead, so that the bar rises with each.
    const bool few = k <= 32;
    if (few) std::ranges::sort(best, order);
    for (T bar = few ? best.back().first : trim(); i < line.length; ++i) {
      const auto loses = [&](int64_t j) {
        return Largest ? x[j * line.inner] <= bar : x[j * line.inner] >= bar;
      };
      while (i + 4 < line.length && loses(i) && loses(i + 1) && loses(i + 2) && loses(i + 3))
        i += 4;
      const T next = x[i * line.inner];
      if (loses(i) || !beats(next, bar)) continue;
      if (few) {
        size_t at = k - 1;
        for (; at > 0 && beats(next, best[at - 1].first); --at) best[at] = best[at - 1];
        best[at] = {next, i};
        bar = best.back().first;
      } else {
        best.emplace_back(next, i);
        if (best.size() == 2 * k) bar = trim();
      }
    }
    if (few) return;
    trim();
    std::ranges::sort(best, order);
  }

  void run(const Invocation& call) const override {
    const Tensor& in = call.in(0);
    const size_t along = normalize_axis(axis, in.rank());
    const auto around = AroundAxis::of(in.shape(), along, along + 1);
    const int64_t k = call.out().shape()[along];
    const auto ns = static_cast<double>(around.length + 100 * k);
    with_elements(in, call.memory, [&]<class T>(const T* x) {
      call.workers.for_ranges(around.outer * around.inner, ns, [&](auto first, auto last, auto&) {
        std::vector<std::pair<T, int64_t>> best;
        for (int64_t line = first; line < last; ++line) {
          const int64_t outer = line / around.inner * around.inner;
          const int64_t from = outer * around.length + line - outer;
          int64_t to = outer * k + line - outer;
          (largest ? select<true, T> : select<false, T>)(x + from, around, static_cast<size_t>(k),
                                                         best);
          for (const auto& [value, i] : best) {
            copy_item(call.out().data(), to, in.data(), from + i * around.inner,
                      size_of(in.dtype()));
            if (call.outputs.size() > 1) call.out(1).data<int64_t>()[to] = i;
            to += around.inner;
          }
        }
      });
    });
  }
};

struct Unique final : Operator {
  std::optional<int64_t> axis;
  bool sorted;

  explicit Unique(AttributeReader& attributes)
      : Operator({.dynamic = true, .tiled = false}),
        axis(attributes.find<int64_t>("axis")),
        sorted(attributes.flag("sorted", true)) {}

  void infer(Inference& in) const override {
    for (Type& output : std::span(in.outputs).subspan(1)) {
      output = Type::tensor(DType::int64, unknown_sizes(1));
    }
    in.require_comparable(0);
    Dims dims = axis ? in.dims(0) : Dims(1);
    dims[normalize_axis(axis.value_or(0), dims.size())] = Dim::size();
    in.output().dims = std::move(dims);
  }

  /// For each slice along the axis, the first slice that equals it. `firsts` gets those, in order.
  template <class T>
  static Ints find_equals(const T* x, AroundAxis around, Ints& firsts) {
    const auto less = [&](int64_t a, int64_t b) {
      for (int64_t slab = 0; slab < around.outer * around.length; slab += around.length) {
        for (int64_t i = 0; i < around.inner; ++i) {
          const T p = x[(slab + a) * around.inner + i];
          const T q = x[(slab + b) * around.inner + i];
          if (is_before(p, q) || is_before(q, p)) return is_before(p, q);
        }
      }
      return false;
    };
    Ints order(static_cast<size_t>(around.length));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, less);
    Ints equals(order.size());
    for (const int64_t slice : order) {
      if (firsts.empty() || less(firsts.back(), slice)) firsts.push_back(slice);
      equals[static_cast<size_t>(slice)] = firsts.back();
    }
    return equals;
  }

  void run(const Invocation& call) const override {
    const Tensor x = axis ? call.in(0) : call.in(0).reshaped({call.in(0).count()});
    const size_t along = normalize_axis(axis.value_or(0), x.rank());
    Ints firsts;
    Ints inverse;
    with_elements(x, call.memory, [&](const auto* elements) {
      inverse = find_equals(elements, AroundAxis::of(x.shape(), along, along + 1), firsts);
    });
    if (!sorted) std::ranges::sort(firsts);
    std::vector<size_t> place(inverse.size());
    for (size_t i = 0; i < firsts.size(); ++i) place[static_cast<size_t>(firsts[i])] = i;
    Ints counts(firsts.size());
    for (int64_t& slice : inverse) {
      const size_t found = place[static_cast<size_t>(slice)];
      ++counts[found];
      slice = static_cast<int64_t>(found);
    }

    Shape shape = x.shape();
    shape[along] = std::ssize(firsts);
    call.outputs[0] = call.memory.tensor(x.dtype(), shape);
    if (shape.count() != 0) {
      remap(x, call.out(), nullptr, call.workers,
            [&](size_t a, int64_t i) { return a == along ? firsts[static_cast<size_t>(i)] : i; });
    }
    const std::array lists{&firsts, &inverse, &counts};
    for (size_t i = 1; i < call.outputs.size(); ++i) {
      call.outputs[i] = integers(*lists[i - 1], {std::ssize(*lists[i - 1])}, call.memory);
    }
  }
};

struct NonMaxSuppression final : Operator {
  bool centered;

  explicit NonMaxSuppression(AttributeReader& attributes)
      : Operator({.dynamic = true}), centered(attributes.flag("center_point_box")) {}

  void infer(Inference& in) const override {
    in.output() = Type::tensor(DType::int64, Dims{Dim::size(), 3});
    in.require_float32(0);
    in.require_same_dtype(0, 1);
    in.require_rank(1, 3, 3);
    in.require_dims(0, {in.dims(1)[0], in.dims(1)[2], 4});
  }

  struct Box {
    std::array<float, 2> low;
    std::array<float, 2> high;

    [[nodiscard]] float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

    [[nodiscard]] bool overlaps(const Box& other, float most) const {
      const auto side = [&](size_t i) {
        return std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]);
      };
      const float shared = side(0) * side(1);
      return side(0) > 0 && side(1) > 0 && shared / (area() + other.area() - shared) > most;
    }
  };

  [[nodiscard]] Box box_at(const float* p) const {
    if (centered) return {{p[0] - p[2] / 2, p[1] - p[3] / 2}, {p[0] + p[2] / 2, p[1] + p[3] / 2}};
    return {{std::min(p[0], p[2]), std::min(p[1], p[3])},
            {std::max(p[0], p[2]), std::max(p[1], p[3])}};
  }

  void run(const Invocation& call) const override {
    const auto given = [&](size_t i) { return call.has(i) && call.in(i).count() != 0; };
    const int64_t limit = given(2) ? call.in(2).item<int64_t>() : 0;
    const float overlap = given(3) ? call.in(3).item<float>() : 0;
    const float least = given(4) ? call.in(4).item<float>() : -INFINITY;
    const int64_t classes = call.in(1).shape()[1];
    const int64_t count = call.in(1).shape()[2];
    const int64_t lists = count == 0 ? 0 : call.in(1).shape().count(0, 2);
    std::vector<Ints> chosen(static_cast<size_t>(lists));
    call.workers.for_ranges(
        lists, static_cast<double>(count) * 5, [&](auto first, auto last, auto&) {
          std::vector<std::pair<float, int64_t>>
              heap;  // Indices are negated, so that the first wins.
          std::vector<Box> kept;
          for (int64_t list = first; list < last; ++list) {
            const float* scores = call.in(1).data<float>() + list * count;
            heap.clear();
            kept.clear();
            for (int64_t i = 0; i < count; ++i) {
              if (scores[i] > least) heap.emplace_back(scores[i], -i);
            }
            std::ranges::make_heap(heap);
            for (; !heap.empty() && std::ssize(kept) < limit; heap.pop_back()) {
              std::ranges::pop_heap(heap);
              const int64_t index = -heap.back().second;
              const Box box =
                  box_at(call.in(0).data<float>() + (list / classes * count + index) * 4);
              if (std::ranges::any_of(kept, [&](const Box& b) { return b.overlaps(box, overlap); }))
                continue;
              kept.push_back(box);
              Ints& rows = chosen[static_cast<size_t>(list)];
              rows.insert(rows.end(), {list / classes, list % classes, index});
            }
          }
        });
    Ints all;
    for (const Ints& rows : chosen) all.insert(all.end(), rows.begin(), rows.end());
    call.outputs[0] = integers(all, {std::ssize(all) / 3, 3}, call.memory);
  }
};

}  // namespace

std::vector<OpSpec> sorting_ops() {
  return {spec<TopK>("TopK", 2, 2, 2), spec<Unique>("Unique", 1, 1, 4),
          spec<NonMaxSuppression>("NonMaxSuppression", 2, 5)};
}

}  // namespace troupe
