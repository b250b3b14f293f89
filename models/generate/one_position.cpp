#include "models/generate/one_position.hpp"

#include <map>

#include "graph/ops/elementwise.hpp"
#include "graph/ops/movement.hpp"
#include "graph/ops/registry.hpp"
#include "graph/passes/editor.hpp"

namespace troupe::generate {
namespace {

/// A Slice whose symbolic bounds are taken to lie within its input. On numbers it is unchanged, so
/// a step past the table's end still fails the rules that follow.
class TableSlice final : public Operator {
 public:
  explicit TableSlice(std::shared_ptr<const Operator> slice)
      : Operator(slice->traits()), slice_(std::move(slice)) {}

  void infer(Inference& in) const override {
    slice_->infer(in);
    if (!in.has(3) || in.numbers(3).size() != 1 || (in.has(4) && in.numbers(4) != Ints{1})) return;
    const Dim start = in.integers(1)[0];
    const Dim end = in.integers(2)[0];
    if (!end.is_number() && start.is_size() && (end - start).is_size()) {
      (*in.output().dims)[normalize_axis(in.numbers(3)[0], in.rank(0))] = end - start;
    }
  }

  void run(const Invocation& call) const override { slice_->run(call); }

 private:
  std::shared_ptr<const Operator> slice_;
};

/// Computes one Slice's part of the values that lead to it.
class EarlySlice {
 public:
  EarlySlice(Editor& editor, const Node& slice) : editor_(editor), slice_(slice) {}

  ValueId of(ValueId value, size_t axis) {
    const auto known = done_.find({value, axis});
    if (known != done_.end()) return known->second;
    std::optional<Node> node = narrowed(value, axis);
    const std::string label = node ? node->label : slice_.label;
    if (!node) {
      const auto position = static_cast<int64_t>(axis);
      node =
          make_node("Slice", {value, slice_.input(1), slice_.input(2), constant(Ints{position})});
    }
    return done_[{value, axis}] = editor_.add(*std::move(node), label);
  }

  /// The producer of `value` with its inputs sliced, if that gives the slice of its output.
  std::optional<Node> narrowed(ValueId value, size_t axis) {
    const Node* producer = editor_.producer(value);
    if (producer == nullptr || producer->outputs.size() != 1 || ++visited_ > most_visited ||
        !std::ranges::all_of(producer->inputs,
                             [&](ValueId v) { return editor_.dims(v) != nullptr; })) {
      return std::nullopt;
    }
    Node node = *producer;
    const Dims& dims = *editor_.dims(value);
    if (node.type == "Transpose") {
      const int64_t from = node.as<Transpose>()->order(dims.size())[axis];
      node.inputs[0] = of(node.input(0), static_cast<size_t>(from));
    } else if (node.type == "Unsqueeze" && editor_.type(node.input(1)).known) {
      const auto added =
          axis_flags(editor_.type(node.input(1)).known->to_vector<int64_t>(), dims.size());
      const auto from =
          std::count(added.begin(), added.begin() + static_cast<int64_t>(axis), false);
      node.inputs[0] = of(node.input(0), static_cast<size_t>(from));
    } else if (node.type == "Gather" && gathers_rows(node) &&
               axis < editor_.dims(node.input(1))->size()) {
      node.inputs[1] = of(node.input(1), axis);
    } else if (node.type == "ConstantOfShape") {
      Ints here(dims.size());
      here[axis] = 1;
      const ValueId flags =
          editor_.graph().add_constant("", Constant(to_tensor(here).as(DType::boolean)));
      node.inputs[0] =
          editor_.add(make_node("Where", {flags, constant(Ints{1}), node.input(0)}), node.label);
    } else if (node.as<Elementwise>() == nullptr || !slice_operands(node, dims, axis)) {
      return std::nullopt;
    }
    return node;
  }

 private:
  static constexpr size_t most_visited = 64;

  static bool gathers_rows(const Node& gather) {
    return AttributeReader(gather.attributes).integer("axis", 0) == 0;
  }

  ValueId constant(const Ints& numbers) {
    return editor_.graph().add_constant("", Constant(to_tensor(numbers)));
  }

  bool slice_operands(Node& node, const Dims& dims, size_t axis) {
    const size_t from_end = dims.size() - axis;
    for (ValueId& input : node.inputs) {
      const Dims& own = *editor_.dims(input);
      if (own.size() < from_end || own[own.size() - from_end] == 1) continue;
      if (own[own.size() - from_end] != dims[axis]) return false;
      input = of(input, own.size() - from_end);
    }
    return true;
  }

  Editor& editor_;
  const Node& slice_;
  std::map<std::pair<ValueId, size_t>, ValueId> done_;
  size_t visited_ = 0;
};

/// The axis of a Slice that takes one of a number of positions that is not fixed.
std::optional<size_t> sliced_to_one(const Editor& editor, const Node& slice) {
  const auto only = [&](size_t input) -> std::optional<int64_t> {
    const Constant* constant = editor.graph().constant(slice.input(input));
    if (constant == nullptr || constant->shape().count() != 1) return std::nullopt;
    return constant->read().item<int64_t>();
  };
  const Dims* whole = editor.dims(slice.input(0));
  const Dims* part = editor.dims(slice.outputs[0]);
  if (whole == nullptr || part == nullptr || !only(3) ||
      (slice.input(4) != no_value && only(4) != 1)) {
    return std::nullopt;
  }
  const size_t axis = normalize_axis(*only(3), whole->size());
  if ((*whole)[axis].is_number() || (*part)[axis] != 1) return std::nullopt;
  return axis;
}

}  // namespace

void trust_table_slices(Graph& step) {
  std::vector<bool> is_table(step.values.size());
  for (Node& node : step.nodes) {
    if (node.type != "Slice" ||
        (step.constant(node.input(0)) == nullptr && !is_table[node.input(0)])) {
      continue;
    }
    is_table[node.outputs[0]] = true;
    node.type = "TableSlice";
    node.op =
        std::make_shared<const TableSlice>(std::dynamic_pointer_cast<const Operator>(node.op));
  }
}

void slice_early(Graph& step) {
  Editor editor(step);
  editor.rewrite([&](Node& node) {
    const auto axis = node.type == "Slice" ? sliced_to_one(editor, node) : std::nullopt;
    if (!axis) return;
    if (auto narrowed = EarlySlice(editor, node).narrowed(node.input(0), *axis)) {
      const std::string label = narrowed->label;
      editor.redirect(node.outputs[0], editor.add(*std::move(narrowed), label));
    }
  });
}

}  // namespace troupe::generate
