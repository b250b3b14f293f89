// ONNX's control flow, as state machines for the coordinator actor.
#include <numeric>

#include "graph/ops/nested.hpp"
#include "graph/ops/registry.hpp"
#include "memory/rows.hpp"

namespace troupe {
namespace {

void require_outputs(const std::vector<Type>& given, size_t wanted, std::string_view subgraph) {
  if (given.size() != wanted)
    fail("{} has {} outputs, but needs {}", subgraph, given.size(), wanted);
}

struct If final : Control {
  struct Choice final : Activation {
    std::vector<Fork> advance(const Invocation& call, Results results) override {
      if (results.empty()) return {{call.in(0).item<bool>() ? 0U : 1U, {}}};
      std::ranges::move(results[0], call.outputs.begin());
      return {};
    }
  };

  void infer(Inference& in) const override {
    const auto then_types = in.subgraphs(0, {});
    const auto else_types = in.subgraphs(1, {});
    require_outputs(then_types, in.outputs.size(), "then_branch");
    require_outputs(else_types, in.outputs.size(), "else_branch");
    std::ranges::transform(then_types, else_types, in.outputs.begin(), either);
  }

  [[nodiscard]] std::unique_ptr<Activation> activate(
      std::span<const Type> /*outputs*/) const override {
    return std::make_unique<Choice>();
  }

  [[nodiscard]] std::vector<std::string> subgraph_names() const override {
    return {"then_branch", "else_branch"};
  }
};

/// What a body gives at each iteration, stacked along a new first axis.
class Pile {
 public:
  void add(const Tensor& item, Allocator& memory) {
    Shape shape{count_};
    for (const int64_t size : item.shape()) shape.push_back(size);
    if (count_ == 0) numbers_ = Tensor(item.dtype(), shape, nullptr, nullptr);
    if (numbers_.dtype() != item.dtype() || numbers_.shape() != shape) {
      fail("iteration {} gives {}, which does not stack on {}", count_, describe(item),
           describe(numbers_));
    }
    shape[0] = ++count_;
    if (item.dtype() == DType::string) {
      numbers_ = numbers_.reshaped(shape);
      return strings_.push_back(item.reshaped(with_rows(shape, 1)));
    }
    const size_t filled = numbers_.bytes();
    numbers_ = memory.extend(numbers_, shape);
    std::copy_n(item.data(), item.bytes(), numbers_.data() + filled);
  }

  /// With nothing added, the sizes that `type` does not give are 0.
  Tensor take(const Type& type, Allocator& memory) {
    if (count_ != 0) return strings_.empty() ? std::move(numbers_) : join_rows(strings_, memory);
    Shape shape;
    for (const Dim& dim : type.dims.value_or(Dims{0}))
      shape.push_back(dim.is_number() ? dim.number() : 0);
    if (type.dtype == DType::string) return memory.strings(shape, {});
    return {type.dtype == DType::undefined ? DType::float32 : type.dtype, shape};
  }

 private:
  int64_t count_ = 0;
  /// For strings, it holds only the shape.
  Tensor numbers_;
  std::vector<Tensor> strings_;
};

/// Where the carried values start among a body's inputs and outputs, and how many there are.
struct Carried {
  size_t input;
  size_t output;
  size_t count;
};

/// Infers the body, and sets the outputs to the carried values and then the piles.
void infer_iterations(Inference& in, std::vector<Type> inputs, Carried carried) {
  if (in.outputs.size() < carried.count)
    fail("it carries {} values, but has fewer outputs", carried.count);
  const auto state = std::span(inputs).subspan(carried.input, carried.count);
  // Loosen the carried types until the body gives back what it takes. If that is slow to settle,
  // assume nothing.
  std::vector<Type> results;
  for (int round = 0, changed = 1; changed != 0; ++round) {
    results = in.subgraphs(0, inputs);
    require_outputs(results, carried.output + in.outputs.size(), "the body");
    changed = 0;
    for (size_t i = 0; i < state.size(); ++i) {
      const Type loose = either(state[i], results[carried.output + i]);
      if (describe(loose) != describe(state[i])) changed = 1;
      state[i] = loose;
    }
    if (changed != 0 && round == 2) std::ranges::fill(state, Type{});
  }
  std::ranges::copy(state, in.outputs.begin());
  for (size_t i = state.size(); i < in.outputs.size(); ++i) {
    Type& pile = in.output(i) = either(results[carried.output + i], results[carried.output + i]);
    if (pile.dims) pile.dims->insert(pile.dims->begin(), Dim::size());
  }
}

std::vector<Control::Fork> run_body(std::vector<Value> inputs) {
  std::vector<Control::Fork> forks(1);
  forks[0].inputs = std::move(inputs);
  return forks;
}

/// Its inputs are a trip count, a condition and the carried values. The body takes an index, the
/// condition and those values, and gives the next condition and values, and then items to stack.
struct Loop final : Control {
  class Iterations final : public Activation {
   public:
    explicit Iterations(std::span<const Type> types) : types_(types) {}

    std::vector<Fork> advance(const Invocation& call, Results results) override {
      const size_t carried = std::max<size_t>(call.inputs.size(), 2) - 2;
      std::vector<Value> state{Tensor::scalar(index_)};
      if (results.empty()) {
        piles_.resize(call.outputs.size() - carried);
        state.push_back(call.has(1) ? call.value(1) : Tensor::scalar(true));
        for (size_t i = 0; i < carried; ++i) state.push_back(call.value(2 + i));
      } else {
        auto result = results[0].begin() + 1 + static_cast<int64_t>(carried);
        std::move(results[0].begin(), result, std::back_inserter(state));
        for (Pile& pile : piles_) pile.add(result++->tensor(), call.memory);
      }
      const bool proceed = !call.has(1) || state[1].tensor().item<bool>();
      if (proceed && (!call.has(0) || index_ < call.in(0).item<int64_t>())) {
        ++index_;
        state[1] = Tensor::scalar(true);
        return run_body(std::move(state));
      }
      std::move(state.begin() + 2, state.end(), call.outputs.begin());
      for (size_t i = carried; i < call.outputs.size(); ++i) {
        call.outputs[i] = piles_[i - carried].take(types_[i], call.memory);
      }
      return {};
    }

   private:
    std::span<const Type> types_;
    std::vector<Pile> piles_;
    int64_t index_ = 0;
  };

  void infer(Inference& in) const override {
    std::vector<Type> inputs{Type::tensor(DType::int64, Dims{}),
                             Type::tensor(DType::boolean, Dims{})};
    for (size_t i = 2; i < in.inputs(); ++i) inputs.push_back(either(in.input(i), in.input(i)));
    infer_iterations(in, inputs, {2, 1, inputs.size() - 2});
  }

  [[nodiscard]] std::unique_ptr<Activation> activate(std::span<const Type> outputs) const override {
    return std::make_unique<Iterations>(outputs);
  }

  [[nodiscard]] std::vector<std::string> subgraph_names() const override { return {"body"}; }
};

/// Its inputs are the carried values and then the tensors to scan. The body takes those values and
/// a slice of each tensor, and gives the next values and then items to stack.
class Scan final : public Control {
 public:
  explicit Scan(AttributeReader& attributes)
      : scanned_(attributes.require<int64_t>("num_scan_inputs")),
        inputs_{attributes.integers("scan_input_axes"),
                attributes.integers("scan_input_directions")},
        outputs_{attributes.integers("scan_output_axes"),
                 attributes.integers("scan_output_directions")} {}

  void infer(Inference& in) const override {
    if (scanned_ < 1 || std::cmp_greater(scanned_, in.inputs())) {
      fail("num_scan_inputs is {}, but it has {} inputs", scanned_, in.inputs());
    }
    const size_t carried = in.inputs() - static_cast<size_t>(scanned_);
    std::vector<Type> inputs;
    for (size_t i = 0; i < in.inputs(); ++i) {
      auto& dims = inputs.emplace_back(either(in.input(i), in.input(i))).dims;
      if (i >= carried && dims)
        dims->erase(dims->begin() + inputs_.axis(i - carried, dims->size()));
    }
    infer_iterations(in, inputs, {0, 0, carried});
    for (size_t i = carried; i < in.outputs.size(); ++i) {
      auto& dims = in.output(i).dims;
      if (!dims) continue;
      std::rotate(dims->begin(), dims->begin() + 1,
                  dims->begin() + 1 + outputs_.axis(i - carried, dims->size()));
    }
  }

  [[nodiscard]] std::unique_ptr<Activation> activate(std::span<const Type> outputs) const override {
    return std::make_unique<Iterations>(*this, outputs);
  }

  [[nodiscard]] std::vector<std::string> subgraph_names() const override { return {"body"}; }

 private:
  /// The axis and direction in which each tensor is read, or each pile is laid.
  struct Courses {
    Ints axes;
    Ints directions;

    [[nodiscard]] int64_t axis(size_t i, size_t rank) const {
      return static_cast<int64_t>(normalize_axis(i < axes.size() ? axes[i] : 0, rank));
    }

    /// Tensor `i` with its course running forward along the first axis, or back from that.
    [[nodiscard]] Tensor turn(size_t i, Tensor x, bool to_front, const Invocation& call) const {
      Ints order(x.rank());
      std::iota(order.begin(), order.end(), 0);
      const auto end = order.begin() + axis(i, x.rank()) + 1;
      std::rotate(order.begin(), to_front ? end - 1 : order.begin() + 1, end);
      const auto transpose = [&] {
        if (std::ranges::is_sorted(order)) return;
        const auto op = make_node("Transpose", {0}, {{"perm", order}}).op;
        x = run_nested(op, std::array<Value, 1>{x}, 1, call)[0].tensor();
      };
      if (to_front) transpose();
      if (i < directions.size() && directions[i] != 0) {
        Ints rows(static_cast<size_t>(x.shape()[0]));
        std::iota(rows.rbegin(), rows.rend(), 0);
        x = take_rows(x, rows, call.memory);
      }
      if (!to_front) transpose();
      return x;
    }
  };

  class Iterations final : public Activation {
   public:
    Iterations(const Scan& scan, std::span<const Type> types) : scan_(scan), types_(types) {}

    std::vector<Fork> advance(const Invocation& call, Results results) override {
      const size_t carried = call.inputs.size() - static_cast<size_t>(scan_.scanned_);
      std::vector<Value> state;
      if (results.empty()) {
        for (size_t i = 0; i < carried; ++i) state.push_back(call.value(i));
        start(call, carried);
      } else {
        state = std::move(results[0]);
        for (size_t i = 0; i < piles_.size(); ++i)
          piles_[i].add(state[carried + i].tensor(), call.memory);
        state.resize(carried);
      }
      if (index_ < sources_[0].shape()[0]) {
        for (const Tensor& source : sources_) {
          const Shape slice({source.shape().begin() + 1, source.shape().end()});
          state.emplace_back(slice_rows(source, index_, 1).reshaped(slice));
        }
        ++index_;
        return run_body(std::move(state));
      }
      std::ranges::move(state, call.outputs.begin());
      for (size_t i = 0; i < piles_.size(); ++i) {
        const Tensor pile = piles_[i].take(types_[carried + i], call.memory);
        call.outputs[carried + i] = index_ == 0 ? pile : scan_.outputs_.turn(i, pile, false, call);
      }
      return {};
    }

   private:
    void start(const Invocation& call, size_t carried) {
      piles_.resize(call.outputs.size() - carried);
      for (size_t i = carried; i < call.inputs.size(); ++i) {
        sources_.push_back(scan_.inputs_.turn(i - carried, call.in(i), true, call));
        if (sources_.back().shape()[0] != sources_[0].shape()[0]) {
          fail("{} and {} differ in length", describe(call.in(carried)), describe(call.in(i)));
        }
      }
    }

    const Scan& scan_;
    std::span<const Type> types_;
    std::vector<Tensor> sources_;
    std::vector<Pile> piles_;
    int64_t index_ = 0;
  };

  int64_t scanned_;
  Courses inputs_;
  Courses outputs_;
};

}  // namespace

std::vector<OpSpec> control_ops() {
  return {spec<If>("If", 1, 1, OpSpec::any), spec<Loop>("Loop", 0, OpSpec::any, OpSpec::any),
          spec<Scan>("Scan", 1, OpSpec::any, OpSpec::any)};
}

}  // namespace troupe
