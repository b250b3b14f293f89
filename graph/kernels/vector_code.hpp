#pragma once

#include <cstdint>
#include <vector>

#include "graph/kernels/formula.hpp"

namespace troupe {

/// A float32 formula compiled for a small accumulator machine. The accumulator is several vector
/// registers wide, so a whole fused chain makes one pass over memory with no run-time compiler.
class VectorCode {
 public:
  /// Where an instruction's operand comes from.
  enum class Source : uint8_t { accumulator, input, saved, constant };

  /// What an instruction does to the accumulator.
  enum class Action : uint8_t {
    // These take an operand, and the first three can also apply a Relu.
    load,
    add,
    multiply,
    subtract,
    subtract_from,
    divide,
    divide_into,
    min,
    max,
    at_most,
    at_least,
    // These do not.
    negate,
    abs,
    sqrt,
    floor,
    ceil,
    round,
    call,
  };

  /// An action has an opcode for each source, and one more than each of those adds the Relu.
  static constexpr size_t variants = 8;
  static constexpr size_t opcodes = (static_cast<size_t>(Action::call) + 1) * variants;
  static constexpr uint8_t opcode(Action action, Source source = Source::accumulator) {
    return static_cast<uint8_t>(static_cast<size_t>(action) * variants +
                                static_cast<size_t>(source) * 2);
  }

  /// Going from one instruction to the next costs as much as its arithmetic. So each can also load
  /// the accumulator first, and store it afterwards.
  struct Instruction {
    static constexpr uint8_t none = UINT8_MAX;
    static constexpr uint8_t output = none - 1;

    uint8_t opcode;
    /// An input, a saved term, or the `Primitive` to call.
    uint8_t index = 0;
    /// An input.
    uint8_t loads = none;
    /// A term to save, or the `output`, which ends the code.
    uint8_t stores = none;
    float constant = 0;
  };

  struct Input {
    const float* data;
    /// One element stands for all.
    bool repeated;
  };

  /// The formula must have a vector form.
  explicit VectorCode(const Formula& formula);

  /// `out` may be one of the inputs.
  void run(const Input* inputs, float* out, int64_t count) const;
  /// Applies a formula of one input to a block of a matrix, in place.
  void apply(float* data, int64_t rows, int64_t columns, int64_t stride) const;

 private:
  std::vector<Instruction> code_;
};

}  // namespace troupe
