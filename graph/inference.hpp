#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/attributes.hpp"
#include "graph/type.hpp"

namespace troupe {

/// What a shape rule reads and writes. The rule runs at compile time on symbols, and again on
/// numbers for each new input shape, so a kernel can rely on everything that its rule checks.
///
/// Asking for something that is not known yet ends the rule early, and what it has set by then
/// stands: set element types first. Outputs start as tensors of the first input's element type.
class Inference {
 public:
  /// Infers a subgraph from the types of its inputs, and returns the types of its outputs.
  using Subgraphs = std::function<std::vector<Type>(size_t index, std::vector<Type> inputs)>;
  /// Thrown through a rule by the accessors below.
  struct NotKnownYet {};
  /// What must be done to inputs before the kernel can take them.
  enum class Adaptation : uint8_t { none, to_float32, to_positions, to_ranks };

  /// An omitted input is null.
  Inference(std::span<const Type* const> inputs, size_t outputs);

  [[nodiscard]] size_t inputs() const { return inputs_.size(); }
  [[nodiscard]] bool has(size_t i) const { return i < inputs_.size() && inputs_[i] != nullptr; }
  [[nodiscard]] const Type& input(size_t i) const;
  [[nodiscard]] DType dtype(size_t i) const;
  [[nodiscard]] const Dims& dims(size_t i) const;
  [[nodiscard]] size_t rank(size_t i) const { return dims(i).size(); }

  // These read elements, so the input must be one of the operator's `shape_inputs`.
  [[nodiscard]] const Tensor& tensor(size_t i) const;
  [[nodiscard]] Dims integers(size_t i) const;
  [[nodiscard]] Dims sizes(size_t i) const;
  [[nodiscard]] Ints numbers(size_t i) const;

  /// For a kernel that computes in float32. `adapt_types` puts casts around it for other numbers.
  void require_float32(size_t i) const;
  /// For a kernel that only copies elements, or only compares them. `adapt_types` gives it int64
  /// codes in place of strings.
  void require_movable(size_t i) const;
  void require_comparable(size_t i) const;
  void require_numeric(size_t i) const;
  void require_index(size_t i) const;
  void require_same_dtype(size_t i, size_t j) const;
  void require_rank(size_t i, size_t least, size_t most = limits::rank) const;
  /// Each axis must be of the size given, as far as can be told.
  void require_dims(size_t i, const Dims& expected) const;
  /// One number, of any rank.
  void require_scalar(size_t i) const;

  [[nodiscard]] Type& output(size_t i = 0) { return outputs[i]; }

  /// Declares that each row of the output comes from the same row of the inputs alone, unless rows
  /// lie along an input axis for which `mixes(input, axis)` holds. A silent rule mixes all rows.
  template <class Predicate>
  void keep_rows_unless(const Predicate& mixes) {
    keeps_rows = true;
    for (size_t i = 0; i < row_axes.size(); ++i) {
      if (const auto axis = row_axes[i]; axis && mixes(i, *axis)) keeps_rows = false;
    }
  }
  void keep_rows() { keeps_rows = true; }
  /// The same, for an operator whose first `batched` inputs are batches along their first axis.
  void keep_leading_rows(size_t batched = 1);

  std::vector<Type> outputs;
  /// The arithmetic that the kernel does, where that is more than a pass over its tensors.
  std::optional<Dim> multiply_adds;
  Subgraphs subgraphs;
  /// For each input, the axis that batch rows lie along. Empty unless rows are being traced.
  std::vector<std::optional<size_t>> row_axes;
  /// The symbol for the number of rows, while they are traced.
  Dim batch;
  bool keeps_rows = false;
  /// Whether a need for adaptation is noted below. Otherwise it is an error.
  bool adaptable = false;
  mutable Adaptation adaptation = Adaptation::none;
  /// The element type of the inputs that need it.
  mutable DType adapted = DType::undefined;

 private:
  void adapt(size_t i, Adaptation how) const;

  std::span<const Type* const> inputs_;
};

/// An axis in [-rank, rank), counted from the front.
size_t normalize_axis(int64_t axis, size_t rank);
/// For each of `rank` axes, whether it is listed. Throws on a repeat.
std::vector<bool> axis_flags(const Ints& axes, size_t rank);

}  // namespace troupe
