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

  struct Instruction {
    /// `input` loads the operand into the accumulator.
    Primitive primitive;
    Source source = Source::accumulator;
    uint8_t index = 0;
    /// The operand is on the left and the accumulator on the right.
    bool reversed = false;
    /// Where to save the result for later instructions, or -1.
    int8_t save = -1;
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
