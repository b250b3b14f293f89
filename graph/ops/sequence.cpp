// Sequences and optionals. They hold handles, so only splitting and joining copy elements.
#include "graph/ops/nested.hpp"
#include "graph/ops/registry.hpp"
#include "memory/limits.hpp"

namespace troupe {
namespace {

struct Container : Operator {
  Container() : Operator({.dynamic = true, .tiled = false}) {}
};

std::span<const Value> items_of(const Value& value) {
  if (value.kind() != Value::Kind::sequence) fail("expected a sequence, got {}", describe(value));
  return value.items();
}

/// The position that `index` names among `size` items, which may be up to `last`.
int64_t position_of(const Tensor& index, int64_t size, int64_t last) {
  const auto position = index.item<int64_t>();
  if (position < -size || position > last) {
    fail("position {} is out of range for a sequence of {}", position, size);
  }
  return position < 0 ? position + size : position;
}

struct SequenceEmpty final : Container {
  DType dtype;

  explicit SequenceEmpty(AttributeReader& attributes)
      : dtype(dtype_from_onnx(attributes.integer("dtype", 1))) {}

  void infer(Inference& in) const override { in.output() = {Value::Kind::sequence, dtype}; }
  void run(const Invocation& call) const override { call.outputs[0] = Value::sequence({}); }
};

struct SequenceConstruct final : Container {
  void infer(Inference& in) const override {
    in.output().kind = Value::Kind::sequence;
    for (size_t i = 0; i < in.inputs(); ++i) in.require_same_dtype(0, i);
  }

  void run(const Invocation& call) const override {
    std::vector<Value> items;
    items.reserve(call.inputs.size());
    for (size_t i = 0; i < call.inputs.size(); ++i) items.emplace_back(call.in(i));
    call.outputs[0] = Value::sequence(std::move(items));
  }
};

struct SequenceInsert final : Container {
  void infer(Inference& in) const override {
    in.output().kind = Value::Kind::sequence;
    if (in.output().dtype != DType::undefined && in.output().dtype != in.dtype(1)) {
      fail("cannot insert {} into {}", describe(in.input(1)), describe(in.input(0)));
    }
  }

  void run(const Invocation& call) const override {
    const auto before = items_of(call.value(0));
    const int64_t size = std::ssize(before);
    std::vector<Value> items(before.begin(), before.end());
    items.emplace(items.begin() + (call.has(2) ? position_of(call.in(2), size, size) : size),
                  call.in(1));
    call.outputs[0] = Value::sequence(std::move(items));
  }
};

struct SequenceErase final : Container {
  void infer(Inference& in) const override { in.output().kind = Value::Kind::sequence; }

  void run(const Invocation& call) const override {
    const auto before = items_of(call.value(0));
    const int64_t size = std::ssize(before);
    std::vector<Value> items(before.begin(), before.end());
    items.erase(items.begin() + position_of(call.has(1) ? call.in(1) : Tensor::scalar<int64_t>(-1),
                                            size, size - 1));
    call.outputs[0] = Value::sequence(std::move(items));
  }
};

struct SequenceAt final : Container {
  void infer(Inference& /*in*/) const override {}

  void run(const Invocation& call) const override {
    const auto items = items_of(call.value(0));
    call.outputs[0] =
        items.begin()[position_of(call.in(1), std::ssize(items), std::ssize(items) - 1)];
  }
};

struct SequenceLength final : Operator {
  void infer(Inference& in) const override { in.output() = Type::tensor(DType::int64, Dims{}); }

  void run(const Invocation& call) const override {
    *call.out().data<int64_t>() = std::ssize(items_of(call.value(0)));
  }
};

/// `tensor` with an axis of size 1 added or taken out at `axis`.
Tensor with_unit_axis(const Tensor& tensor, int64_t axis, bool added) {
  Ints sizes(tensor.shape().begin(), tensor.shape().end());
  const auto at =
      sizes.begin() + static_cast<int64_t>(normalize_axis(axis, sizes.size() + (added ? 1 : 0)));
  added ? sizes.insert(at, 1) : sizes.erase(at);
  return tensor.reshaped(Shape(sizes));
}

struct SplitToSequence final : Container {
  int64_t axis;
  bool keep_dims;
  std::shared_ptr<const Op> split;

  explicit SplitToSequence(AttributeReader& attributes)
      : axis(attributes.integer("axis", 0)),
        keep_dims(attributes.flag("keepdims", true)),
        split(make_node("Split", {0}, {{"axis", axis}}).op) {}

  void infer(Inference& in) const override { in.output().kind = Value::Kind::sequence; }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const int64_t whole = x.shape()[normalize_axis(axis, x.rank())];
    Ints sizes = call.has(1) ? call.in(1).to_vector<int64_t>() : Ints{1};
    if (!call.has(1) || call.in(1).rank() == 0) {
      const int64_t each = sizes[0];
      if (each < 1) fail("cannot split into parts of {}", each);
      sizes.assign(static_cast<size_t>(whole / each), each);
      if (whole % each != 0) sizes.push_back(whole % each);
    }
    std::vector<Value> items;
    if (!sizes.empty())
      items = run_nested(split, std::array<Value, 2>{x, to_tensor(sizes)}, sizes.size(), call);
    for (Value& item : items) {
      if (!keep_dims && !call.has(1)) item = with_unit_axis(item.tensor(), axis, false);
    }
    call.outputs[0] = Value::sequence(std::move(items));
  }
};

struct ConcatFromSequence final : Container {
  int64_t axis;
  bool stacks;
  std::shared_ptr<const Op> concat;

  explicit ConcatFromSequence(AttributeReader& attributes)
      : axis(attributes.require<int64_t>("axis")),
        stacks(attributes.flag("new_axis")),
        concat(make_node("Concat", {0}, {{"axis", axis}}).op) {}

  void infer(Inference& /*in*/) const override {}

  void run(const Invocation& call) const override {
    std::vector<Value> items;
    for (const Value& item : items_of(call.value(0))) {
      items.emplace_back(stacks ? with_unit_axis(item.tensor(), axis, true) : item.tensor());
    }
    if (items.empty()) fail("the sequence is empty");
    call.outputs[0] = run_nested(concat, items, 1, call)[0];
  }
};

/// Runs its body on each item of the first input, with the same item of any other sequence.
struct SequenceMap final : Control {
  struct Mapping final : Activation {
    std::vector<std::vector<Value>> mapped;
    size_t next = 0;

    std::vector<Fork> advance(const Invocation& call, Results results) override {
      mapped.resize(call.outputs.size());
      for (auto& result : results) {
        for (size_t i = 0; i < mapped.size(); ++i) mapped[i].emplace_back(result[i].tensor());
      }
      const size_t count = items_of(call.value(0)).size();
      std::vector<Fork> forks;
      for (; next < count && forks.size() < limits::mapped_items; ++next) {
        Fork& fork = forks.emplace_back(0);
        for (const Value* input : call.inputs) {
          const bool listed = input->kind() == Value::Kind::sequence;
          if (listed && input->items().size() != count) fail("its sequences differ in length");
          fork.inputs.push_back(listed ? input->items()[next] : *input);
        }
      }
      for (size_t i = 0; i < mapped.size() && forks.empty(); ++i) {
        call.outputs[i] = Value::sequence(std::move(mapped[i]));
      }
      return forks;
    }
  };

  void infer(Inference& in) const override {
    std::vector<Type> items;
    for (size_t i = 0; i < in.inputs(); ++i) {
      Type& item = items.emplace_back(either(in.input(i), in.input(i)));
      if (item.kind == Value::Kind::sequence) item.kind = Value::Kind::tensor;
    }
    const auto results = in.subgraphs(0, items);
    if (results.size() != in.outputs.size())
      fail("the body has {} outputs, but needs {}", results.size(), in.outputs.size());
    for (size_t i = 0; i < results.size(); ++i)
      in.output(i) = {Value::Kind::sequence, results[i].dtype};
  }

  [[nodiscard]] std::unique_ptr<Activation> activate(
      std::span<const Type> /*outputs*/) const override {
    return std::make_unique<Mapping>();
  }

  [[nodiscard]] std::vector<std::string> subgraph_names() const override { return {"body"}; }
};

struct Optional final : Container {
  void infer(Inference& in) const override { in.output() = {}; }

  void run(const Invocation& call) const override {
    call.outputs[0] = call.has(0) ? call.value(0) : Value();
  }
};

struct OptionalHasElement final : Operator {
  void infer(Inference& in) const override { in.output() = Type::tensor(DType::boolean, Dims{}); }

  void run(const Invocation& call) const override {
    *call.out().data<bool>() = call.has(0) && call.value(0).kind() != Value::Kind::none;
  }
};

struct OptionalGetElement final : Container {
  void infer(Inference& in) const override { in.output() = either(in.input(0), in.input(0)); }

  void run(const Invocation& call) const override {
    if (call.value(0).kind() == Value::Kind::none) fail("the optional is empty");
    call.outputs[0] = call.value(0);
  }
};

}  // namespace

std::vector<OpSpec> sequence_ops() {
  return {
      spec<SequenceEmpty>("SequenceEmpty", 0, 0),
      spec<SequenceConstruct>("SequenceConstruct", 1, OpSpec::any),
      spec<SequenceInsert>("SequenceInsert", 2, 3),
      spec<SequenceAt>("SequenceAt", 2, 2),
      spec<SequenceLength>("SequenceLength", 1, 1),
      spec<SequenceErase>("SequenceErase", 1, 2),
      spec<SplitToSequence>("SplitToSequence", 1, 2),
      spec<ConcatFromSequence>("ConcatFromSequence", 1, 1),
      spec<SequenceMap>("SequenceMap", 1, OpSpec::any, OpSpec::any),
      spec<Optional>("Optional", 0, 1),
      spec<OptionalHasElement>("OptionalHasElement", 0, 1),
      spec<OptionalGetElement>("OptionalGetElement", 1, 1),
  };
}

}  // namespace troupe
