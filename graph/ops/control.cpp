// ONNX's control flow, as state machines for the coordinator actor.
#include <cstring>

#include "graph/ops/registry.hpp"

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
        state.push_back(call.has(1) ? call.value(1) : Tensor::scalar(true));
        for (size_t i = 0; i < carried; ++i) state.push_back(call.value(2 + i));
      } else {
        std::move(results[0].begin(), results[0].begin() + 1 + static_cast<int64_t>(carried),
                  std::back_inserter(state));
        for (size_t i = carried; i < call.outputs.size(); ++i) {
          stack(call.outputs[i], results[0][1 + i].tensor(), call.memory);
        }
      }
      const bool proceed = !call.has(1) || state[1].tensor().item<bool>();
      if (proceed && (!call.has(0) || index_ < call.in(0).item<int64_t>())) {
        ++index_;
        state[1] = Tensor::scalar(true);
        std::vector<Fork> forks(1);
        forks[0].inputs = std::move(state);
        return forks;
      }
      std::move(state.begin() + 2, state.end(), call.outputs.begin());
      for (size_t i = carried; i < call.outputs.size() && index_ == 0; ++i) {
        call.outputs[i] = empty_stack(types_[i]);
      }
      return {};
    }

   private:
    void stack(Value& pile, const Tensor& item, Allocator& memory) const {
      if (item.dtype() == DType::string) unsupported("stacking strings is not supported");
      const auto shape_with = [&](int64_t count) {
        Shape shape{count};
        for (const int64_t size : item.shape()) shape.push_back(size);
        return shape;
      };
      const Tensor head = index_ == 1 ? Tensor(item.dtype(), shape_with(0)) : pile.tensor();
      if (head.dtype() != item.dtype() || head.shape() != shape_with(index_ - 1)) {
        fail("iteration {} gives {}, which does not stack on {}", index_ - 1, describe(item),
             describe(head));
      }
      pile = memory.extend(head, shape_with(index_));
      std::copy_n(item.data(), item.bytes(), pile.tensor().data() + head.bytes());
    }

    static Tensor empty_stack(const Type& type) {
      Shape shape;
      for (const Dim& dim : type.dims.value_or(Dims{0})) {
        shape.push_back(dim.is_number() ? dim.number() : 0);
      }
      return {type.dtype == DType::undefined ? DType::float32 : type.dtype, shape};
    }

    std::span<const Type> types_;
    int64_t index_ = 0;
  };

  void infer(Inference& in) const override {
    std::vector<Type> state{Type::tensor(DType::int64, Dims{}),
                            Type::tensor(DType::boolean, Dims{})};
    for (size_t i = 2; i < in.inputs(); ++i) state.push_back(either(in.input(i), in.input(i)));
    const size_t carried = state.size() - 2;
    if (in.outputs.size() < carried) fail("it carries {} values, but has fewer outputs", carried);
    // Loosen the carried types until the body gives back what it takes. If that is slow to settle,
    // assume nothing.
    std::vector<Type> results;
    for (int round = 0, changed = 1; changed != 0; ++round) {
      results = in.subgraphs(0, state);
      require_outputs(results, 1 + in.outputs.size(), "the body");
      changed = 0;
      for (size_t i = 0; i < carried; ++i) {
        const Type loose = either(state[2 + i], results[1 + i]);
        if (describe(loose) != describe(state[2 + i])) changed = 1;
        state[2 + i] = loose;
      }
      if (changed != 0 && round == 2) std::fill(state.begin() + 2, state.end(), Type{});
    }
    for (size_t i = 0; i < in.outputs.size(); ++i) {
      Type& output = in.output(i) =
          i < carried ? state[2 + i] : either(results[1 + i], results[1 + i]);
      if (i >= carried && output.dims) output.dims->insert(output.dims->begin(), Dim::size());
    }
  }

  [[nodiscard]] std::unique_ptr<Activation> activate(std::span<const Type> outputs) const override {
    return std::make_unique<Iterations>(outputs);
  }

  [[nodiscard]] std::vector<std::string> subgraph_names() const override { return {"body"}; }
};

}  // namespace

std::vector<OpSpec> control_ops() {
  return {spec<If>("If", 1, 1, OpSpec::any), spec<Loop>("Loop", 0, OpSpec::any, OpSpec::any)};
}

}  // namespace troupe
