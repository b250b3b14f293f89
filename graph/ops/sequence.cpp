// Sequences and optionals. They hold handles, so no operator here copies elements.
#include "graph/ops/registry.hpp"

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
      spec<OptionalHasElement>("OptionalHasElement", 0, 1),
      spec<OptionalGetElement>("OptionalGetElement", 1, 1),
  };
}

}  // namespace troupe
