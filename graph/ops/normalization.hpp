#pragma once

#include "graph/operator.hpp"

namespace troupe {

class Softmax final : public Operator {
 public:
  Softmax(AttributeReader& attributes, bool logarithm)
      : Operator({.in_place = {0}}), axis_(attributes.integer("axis", -1)), logarithm_(logarithm) {}

  [[nodiscard]] size_t axis(size_t rank) const { return normalize_axis(axis_, rank); }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  int64_t axis_;
  bool logarithm_;
};

/// Takes x, and optionally a scale and a bias. Not `centered`, it is RMS normalisation.
class LayerNorm final : public Operator {
 public:
  explicit LayerNorm(AttributeReader& attributes);
  LayerNorm(int64_t axis, float epsilon, bool centered)
      : Operator({.in_place = {0}}), axis_(axis), epsilon_(epsilon), centered_(centered) {}

  [[nodiscard]] size_t axis(size_t rank) const { return normalize_axis(axis_, rank); }
  [[nodiscard]] float epsilon() const { return epsilon_; }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  int64_t axis_;
  float epsilon_;
  bool centered_;
};

class BatchNorm final : public Operator {
 public:
  explicit BatchNorm(AttributeReader& attributes);

  /// The factor and the shift that the scale, bias, mean and variance come to, shaped to broadcast
  /// against an input of `rank` axes.
  [[nodiscard]] std::pair<Tensor, Tensor> affine(std::span<const Tensor, 4> parameters,
                                                 size_t rank) const;
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  float epsilon_;
};

}  // namespace troupe
