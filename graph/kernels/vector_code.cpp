#include "graph/kernels/vector_code.hpp"

#include <bit>
#include <optional>
#include <span>
#include <utility>

#include "graph/kernels/transcendental.hpp"
#include "memory/check.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/vector_code.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

using Instruction = VectorCode::Instruction;
using Code = std::span<const Instruction>;
using Action = VectorCode::Action;
using Source = VectorCode::Source;

/// As many vectors as a call can pass in registers.
constexpr int64_t widest = 8;

/// What one run of the code works on.
struct Frame {
  const VectorCode::Input* inputs;
  float* out;
  int64_t count;
  /// The last is for a function that works in memory.
  HWY_ALIGN float saved[Formula::max_terms + 1][widest * lanes];
};

template <Action A>
HWY_INLINE Vec compute(Vec a, Vec b) {
  if constexpr (A == Action::add) return a + b;
  if constexpr (A == Action::multiply) return a * b;
  if constexpr (A == Action::subtract) return a - b;
  if constexpr (A == Action::subtract_from) return b - a;
  if constexpr (A == Action::divide) return a / b;
  if constexpr (A == Action::divide_into) return b / a;
  if constexpr (A == Action::min) return smaller(a, b);
  if constexpr (A == Action::max) return larger(a, b);
  if constexpr (A == Action::at_most) return at_most(a, b);
  if constexpr (A == Action::at_least) return at_least(a, b);
  if constexpr (A == Action::negate) return hn::Neg(a);
  if constexpr (A == Action::abs) return hn::Abs(a);
  if constexpr (A == Action::sqrt) return hn::Sqrt(a);
  if constexpr (A == Action::floor) return hn::Floor(a);
  if constexpr (A == Action::ceil) return hn::Ceil(a);
  if constexpr (A == Action::round) return hn::Round(a);
  return b;
}

/// Each instruction is a function that ends by jumping to the next one's. The accumulator is their
/// arguments, one vector for each `I`, and so never leaves its registers. The machine of one vector
/// also takes a part of one.
template <int64_t... I>
class Machine {
 public:
  /// Runs whole blocks from element `at` on, and returns where they end.
  HWY_INLINE static int64_t run(Code code, Frame& frame, int64_t at) {
    for (; at + (width == 1 ? 1 : width * lanes) <= frame.count; at += width * lanes) {
      go(code.data(), frame, at, (static_cast<void>(I), splat(0))...);
    }
    return at;
  }

 private:
  static constexpr int64_t width = sizeof...(I);
  template <int64_t>
  using Held = Vec;

  HWY_INLINE static void go(const Instruction* step, Frame& frame, int64_t at, Held<I>... acc) {
    static constexpr auto table = []<size_t... N>(std::index_sequence<N...>) {
      return std::array{function_for<N>()...};
    }(std::make_index_sequence<VectorCode::opcodes>{});
    return table[step->opcode](step, frame, at, acc...);
  }

  template <size_t Opcode>
  static constexpr auto function_for() {
    constexpr auto action = static_cast<Action>(Opcode / VectorCode::variants);
    constexpr bool takes_operand = action <= Action::at_least;
    constexpr auto source =
        takes_operand ? static_cast<Source>(Opcode / 2 % 4) : Source::accumulator;
    constexpr bool rectified = action <= Action::multiply && Opcode % 2 == 1;
    return &execute<action, source, rectified>;
  }

  template <Action A, Source S, bool Rectified>
  HWY_FLATTEN static void execute(const Instruction* step, Frame& frame, int64_t at,
                                  Held<I>... acc) {
    const int64_t n = width == 1 ? frame.count - at : lanes;
    const auto result = [](Vec a, Vec b) HWY_ATTR {
      if constexpr (Rectified) return at_least(compute<A>(a, b), splat(0));
      return compute<A>(a, b);
    };
    const auto with_input = [&](uint8_t index, const auto& combine) HWY_ATTR {
      const auto [data, repeated] = frame.inputs[index];
      if (repeated) [[unlikely]] {
        ((acc = combine(acc, splat(*data))), ...);
      } else {
        ((acc = combine(acc, load(data + at + I * lanes, n))), ...);
      }
    };
    if (step->loads != Instruction::none) with_input(step->loads, compute<Action::load>);
    if constexpr (A == Action::call) {
      float* const room = frame.saved[Formula::max_terms];
      (store(acc, room + I * lanes), ...);
      transcendental(static_cast<Primitive>(step->index), room, room, width * lanes);
      ((acc = load(room + I * lanes)), ...);
    } else if constexpr (S == Source::accumulator) {
      ((acc = result(acc, acc)), ...);
    } else if constexpr (S == Source::constant) {
      ((acc = result(acc, splat(step->constant))), ...);
    } else if constexpr (S == Source::saved) {
      const float* const saved = frame.saved[step->index];
      ((acc = result(acc, load(saved + I * lanes))), ...);
    } else {
      with_input(step->index, result);
    }
    if (step->stores == Instruction::none) [[likely]]
      return go(step + 1, frame, at, acc...);
    if (step->stores != Instruction::output) {
      float* const saved = frame.saved[step->stores];
      (store(acc, saved + I * lanes), ...);
      return go(step + 1, frame, at, acc...);
    }
    float* const out = frame.out + at;
    (store(acc, out + I * lanes, n), ...);
  }
};

HWY_NOINLINE void run_code(Code code, const VectorCode::Input* inputs, float* out, int64_t count) {
  // A lone function has nothing to keep in the accumulator.
  if (const Instruction& first = code[0];
      code.size() == 1 && first.opcode == VectorCode::opcode(Action::call) &&
      first.loads != Instruction::none && !inputs[first.loads].repeated) {
    return transcendental(static_cast<Primitive>(first.index), inputs[first.loads].data, out,
                          count);
  }
  Frame frame;
  frame.inputs = inputs;
  frame.out = out;
  frame.count = count;
  int64_t at = Machine<0, 1, 2, 3, 4, 5, 6, 7>::run(code, frame, 0);
  at = Machine<0, 1, 2, 3>::run(code, frame, at);
  at = Machine<0, 1>::run(code, frame, at);
  Machine<0>::run(code, frame, at);
}

/// A narrow row is too few vectors to hide the latency of a polynomial, so several are put end to
/// end and run together.
void run_rows(Code code, float* data, int64_t rows, int64_t columns, int64_t stride) {
  constexpr int64_t room = 48 * lanes;
  if (stride == columns) columns *= std::exchange(rows, 1);
  const int64_t width = ceil_div(columns, lanes) * lanes;
  if (rows == 1 || width == 0 || width >= 4 * lanes) {
    for (int64_t row = 0; row < rows; ++row, data += stride) {
      const VectorCode::Input input{data, false};
      run_code(code, &input, data, columns);
    }
    return;
  }
  HWY_ALIGN float block[room];
  const VectorCode::Input input{block, false};
  for (int64_t count = 0; rows > 0; rows -= count, data += count * stride) {
    count = std::min(rows, room / width);
    for (int64_t at = 0; at < columns; at += lanes) {
      for (int64_t r = 0; r < count; ++r)
        store(load(data + r * stride + at, columns - at), block + r * width + at);
    }
    run_code(code, &input, block, count * width);
    for (int64_t at = 0; at < columns; at += lanes) {
      for (int64_t r = 0; r < count; ++r)
        store(load(block + r * width + at), data + r * stride + at, columns - at);
    }
  }
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(run_code);
HWY_EXPORT(run_rows);

namespace {

using Action = VectorCode::Action;

/// `reversed` puts the accumulator on the right. A `bound` is an operand that is never NaN.
Action action_of(Primitive primitive, bool reversed, bool bound) {
  switch (primitive) {
    case Primitive::input: return Action::load;
    case Primitive::add: return Action::add;
    case Primitive::multiply: return Action::multiply;
    case Primitive::subtract: return reversed ? Action::subtract_from : Action::subtract;
    case Primitive::divide: return reversed ? Action::divide_into : Action::divide;
    case Primitive::min: return bound ? Action::at_most : Action::min;
    case Primitive::max: return bound ? Action::at_least : Action::max;
    case Primitive::negate: return Action::negate;
    case Primitive::abs: return Action::abs;
    case Primitive::sqrt: return Action::sqrt;
    case Primitive::floor: return Action::floor;
    case Primitive::ceil: return Action::ceil;
    case Primitive::round: return Action::round;
    default: return Action::call;
  }
}

}  // namespace

VectorCode::VectorCode(const Formula& formula) {
  const auto& terms = formula.terms;
  struct Step {
    Action action;
    Source source = Source::accumulator;
    uint8_t index = 0;
    float constant = 0;
    /// The term that it completes, if a later step needs that saved.
    std::optional<uint8_t> saves;
  };
  std::vector<Step> steps;
  std::vector<size_t> step_of(terms.size());
  size_t held = terms.size();  // The term that is in the accumulator.
  const auto emit = [&](Primitive primitive, size_t operand, bool reversed) {
    const Formula::Term& term = terms[operand];
    const bool is_constant = operand != held && term.primitive == Primitive::constant;
    Step step{action_of(primitive, reversed, is_constant && !std::isnan(term.constant))};
    if (is_transcendental(primitive)) {
      step.index = static_cast<uint8_t>(primitive);
    } else if (is_constant) {
      step.source = Source::constant;
      step.constant = static_cast<float>(term.constant);
    } else if (operand != held && term.primitive == Primitive::input) {
      step.source = Source::input;
      step.index = term.operands[0];
    } else if (operand != held) {
      step.source = Source::saved;
      step.index = steps[step_of[operand]].saves.emplace(operand);
    }
    steps.push_back(step);
  };
  for (size_t i = 0; i < terms.size(); ++i) {
    if (terms[i].primitive <= Primitive::constant) continue;
    const size_t left = terms[i].operands[0];
    const size_t right = terms[i].operands[1];
    if (held != left && held != right) {
      emit(Primitive::input, left, false);
      held = left;
    }
    emit(terms[i].primitive, held == left ? right : left, held != left);
    step_of[i] = steps.size() - 1;
    held = i;
  }
  if (held != terms.size() - 1) emit(Primitive::input, terms.size() - 1, false);

  bool can_rectify = false;
  uint8_t loads = Instruction::none;
  for (const Step& step : steps) {
    if (step.action == Action::load && step.source == Source::input && &step != &steps.back()) {
      loads = step.index;
      can_rectify = false;
      continue;
    }
    const bool rectifies =
        step.action == Action::at_least && std::bit_cast<uint32_t>(step.constant) == 0;
    if (rectifies && can_rectify) {
      ++code_.back().opcode;
    } else {
      code_.push_back({.opcode = opcode(step.action, step.source),
                       .index = step.index,
                       .loads = std::exchange(loads, Instruction::none),
                       .constant = step.constant});
    }
    can_rectify = step.action <= Action::multiply && !step.saves;
    code_.back().stores = step.saves.value_or(Instruction::none);
  }
  code_.back().stores = Instruction::output;
}

void VectorCode::run(const Input* inputs, float* out, int64_t count) const {
  HWY_DYNAMIC_DISPATCH(run_code)(code_, inputs, out, count);
}

void VectorCode::apply(float* data, int64_t rows, int64_t columns, int64_t stride) const {
  HWY_DYNAMIC_DISPATCH(run_rows)(code_, data, rows, columns, stride);
}

}  // namespace troupe
#endif
