#include "actors/finite_check.hpp"

#include <cfloat>
#include <cmath>
#include <set>

#include "graph/program.hpp"

namespace troupe {
namespace {

/// What a tensor can be found to hold, a bit each.
using Oddities = uint64_t;
constexpr Oddities not_a_number = 1;
constexpr Oddities plus_infinity = 2;
constexpr Oddities minus_infinity = 4;
/// The lowest finite number, which masks use for minus infinity, and which overflows when two add.
constexpr Oddities lowest = 8;
constexpr Oddities infinity = plus_infinity | minus_infinity;

double lowest_of(DType dtype) {
  switch (dtype) {
    case DType::float16: return -65504;
    case DType::bfloat16: return -0x1.FEp127;
    case DType::float32: return -FLT_MAX;
    default: return -DBL_MAX;
  }
}

/// Calls `visit(oddity, index)` for each odd element, the index counting in memory order.
template <class Visit>
void scan(const Tensor& tensor, const Visit& visit) {
  if (!is_floating(tensor.dtype())) return;
  const double bound = -lowest_of(tensor.dtype());
  const auto count = static_cast<size_t>(tensor.count());
  std::array<double, 512> numbers;
  for (size_t first = 0; first < count; first += numbers.size()) {
    const size_t size = std::min(numbers.size(), count - first);
    convert(tensor.dtype(), tensor.data() + first * size_of(tensor.dtype()), DType::float64,
            numbers.data(), size);
    for (size_t i = 0; i < size; ++i) {
      const double number = numbers[i];
      if (number > -bound && number <= bound) continue;
      const Oddities sign = number > 0 ? plus_infinity : minus_infinity;
      visit(std::isnan(number) ? not_a_number : (std::isinf(number) ? sign : lowest), first + i);
    }
  }
}

Oddities oddities_in(const Value& value) {
  Oddities found = 0;
  if (value.kind() == Value::Kind::tensor) {
    scan(value.tensor(), [&](Oddities oddity, size_t) { found |= oddity; });
  } else if (value.kind() != Value::Kind::none) {
    for (const Value& item : value.items()) found |= oddities_in(item);
  }
  return found;
}

/// ` in 2 of the 6 elements of "y", the first at [0,1]`.
std::string locate(const Value& value, std::string_view name, Oddities wanted) {
  if (value.kind() != Value::Kind::tensor) return fmt::format(" in \"{}\"", name);
  const Tensor& tensor = value.tensor();
  size_t count = 0;
  int64_t first = 0;
  scan(tensor, [&](Oddities oddity, size_t index) {
    if ((oddity & wanted) != 0 && count++ == 0) first = static_cast<int64_t>(index);
  });
  Shape position = tensor.strides();
  for (size_t axis = 0; axis < position.size(); ++axis)
    position[axis] = first / position[axis] % tensor.shape()[axis];
  return fmt::format(" in {} of the {} elements of \"{}\", the first at {}", count, tensor.count(),
                     name, to_string(position));
}

bool reads(const Step& step, Slot slot) { return std::ranges::count(step.node.inputs, slot) != 0; }

/// Whether `slot` goes to a softmax and nowhere else, through nodes that masks are built with.
bool is_mask(const Program& program, Slot slot) {
  static const std::set<std::string_view> builders{
      "Add", "Cast",  "Concat", "Div", "Expand", "Gather",    "Max",   "Min",  "Mul",
      "Pad", "Slice", "Split",  "Sub", "Tile",   "Transpose", "Trilu", "Where"};
  std::set<Slot> masks{slot};
  const auto masked = [&](Slot value) { return masks.contains(value); };
  for (const Step& step : program.steps) {
    const Node& node = step.node;
    if (std::ranges::none_of(node.inputs, masked) || node.op->traits().reads_only_shapes) continue;
    if (node.type.ends_with("Softmax") || node.type.ends_with("Attention")) continue;
    if (step.role != Step::Role::view && !builders.contains(node.type)) return false;
    masks.insert(node.outputs.begin(), node.outputs.end());
  }
  return std::ranges::none_of(program.outputs, masked, &Program::Output::slot);
}

class FiniteCheck final : public Observer {
  Interest interest(const RunInfo& /*run*/) override {
    return {.nodes = true, .inputs = true, .outputs = true};
  }

  // Inputs are looked at first, as a node may overwrite them. Weights can wait until they matter.
  Context start(const Scope& scope) override {
    const NodeInfo& node = *scope.node;
    Oddities found = 0;
    for (size_t i = 0; i < scope.inputs.size(); ++i) {
      if (node.inputs[i] >= node.program->constants.size()) found |= oddities_in(scope.inputs[i]);
    }
    return {found};
  }

  void end(const Scope& scope, Context context) override {
    if (scope.node->type == "ConstantOfShape") return;
    for (size_t i = 0; i < scope.outputs.size(); ++i) {
      const Oddities made = oddities_in(scope.outputs[i]) & ~lowest;
      if (made != 0 && (context.number & not_a_number) == 0) judge(scope, i, context.number, made);
    }
  }

  static void judge(const Scope& scope, size_t output, Oddities given, Oddities made) {
    const NodeInfo& node = *scope.node;
    const Program& program = *node.program;
    const Slot slot = node.outputs[output];
    const auto stop = [&](std::string_view what, Oddities kinds, std::string_view cause) {
      throw StopRun(fmt::format("it made {}{}, {}", what,
                                locate(scope.outputs[output], node.output_name(output), kinds),
                                cause));
    };
    std::string spoilt_weight;
    for (size_t i = 0; i < scope.inputs.size(); ++i) {
      if (node.inputs[i] >= program.constants.size()) continue;
      const Oddities held = oddities_in(scope.inputs[i]);
      if ((held & not_a_number) != 0)
        spoilt_weight = fmt::format("as the constant \"{}\" holds one", node.input_name(i));
      given |= held;
    }
    const bool finite = (given & (infinity | not_a_number)) == 0;

    if ((made & not_a_number) != 0) {
      // A model that tests for NaN here, as after a softmax over a fully masked row, expects one.
      const auto tests = [&](const Step& step) {
        return step.node.type == "IsNaN" && reads(step, slot);
      };
      if (std::ranges::any_of(program.steps, tests)) return;
      if (!spoilt_weight.empty()) stop("NaN", not_a_number, spoilt_weight);
      stop("NaN", not_a_number, finite ? "from finite inputs" : "from infinite inputs");
    }
    // A coordinator passes on what its subgraphs were allowed to make.
    if (!finite || node.controls) return;
    if (made == minus_infinity && ((given & lowest) != 0 || is_mask(program, slot))) return;
    stop("an infinity", infinity, "from finite inputs");
  }
};

}  // namespace

std::shared_ptr<Observer> make_finite_check() { return std::make_shared<FiniteCheck>(); }

}  // namespace troupe
