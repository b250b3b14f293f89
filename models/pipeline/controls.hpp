// The nodes that pipelines add to those of ONNX.
#pragma once

#include "graph/dispatch.hpp"

namespace troupe::pipeline {

/// Whether a value of one type may also be of the other.
bool can_meet(const Type& a, const Type& b);
/// Whether every value of type `given` is of type `wanted`.
bool is_certain(const Type& given, const Type& wanted);
/// `given`, with what `wanted` fixes.
Type narrowed(const Type& given, const Type& wanted);
/// A view that fails unless its input is of type `wanted`. A model's own declaration is lost when
/// it joins a larger graph, and this holds its inputs to it.
std::shared_ptr<const Op> make_expect(Type wanted);

/// Forks to every member at once, and gives each one's outputs in turn.
class Ensemble final : public Dispatch {
 public:
  /// Every member gives the outputs of these `names`.
  Ensemble(Wiring wiring, std::vector<std::string> members, std::vector<std::string> names)
      : Dispatch(std::move(wiring)), members_(std::move(members)), names_(std::move(names)) {}

  void infer(Inference& in) const override;
  [[nodiscard]] std::unique_ptr<Activation> activate(std::span<const Type> outputs) const override;
  [[nodiscard]] std::vector<std::string> subgraph_names() const override { return members_; }

 private:
  class Round;

  /// Throws unless the `index`th output can be combined with the first member's.
  void check_agreement(size_t index, const Type& type, const Type& first) const;

  std::vector<std::string> members_;
  std::vector<std::string> names_;
};

/// Runs its first subgraph where its first input is true, and its second elsewhere.
class When final : public Dispatch {
 public:
  /// The `watched` inputs after the condition fail their row if they are NaN. If any input is
  /// `split`, there is a condition for each row, and a subgraph gets only its own rows of those.
  When(Wiring wiring, std::vector<bool> split, size_t watched)
      : Dispatch(std::move(wiring)), split_(std::move(split)), watched_(watched) {}

  [[nodiscard]] bool per_row() const { return split_[0]; }
  /// The type of an output that is `chosen` or `otherwise`. Throws if they cannot meet.
  static Type merge(const Type& chosen, const Type& otherwise, const std::optional<Dim>& rows);

  void infer(Inference& in) const override;
  [[nodiscard]] std::unique_ptr<Activation> activate(std::span<const Type> outputs) const override;

 private:
  class Choice;

  std::vector<bool> split_;
  size_t watched_;
};

}  // namespace troupe::pipeline
