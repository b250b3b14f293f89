// Operators around a decoder's output projection. A `packed` input is from `packed_constant`.
#pragma once

#include "graph/operator.hpp"

namespace troupe::generate {

/// Takes `packed` and ids, and gives those columns as rows. It is an embedding lookup that shares
/// its table with the projection.
class PackedGather final : public Operator {
 public:
  PackedGather(int64_t width, int64_t vocabulary) : width_(width), vocabulary_(vocabulary) {}
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  int64_t width_;
  int64_t vocabulary_;
};

/// Takes [n, width], and packs its transpose.
class PackRows final : public Operator {
 public:
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;
};

/// Takes hidden states, the output of `PackRows`, and a bias of length n. Gives n logits a row.
class PackedProduct final : public Operator {
 public:
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;
};

/// Takes logits, and for each row the columns to keep. A column of -1 gives minus infinity.
class PickLogits final : public Operator {
 public:
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;
};

/// Takes [rows, n] logits, and gives each row's `Normalizer` as [rows, 2].
class LogSoftmaxTerms final : public Operator {
 public:
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;
};

}  // namespace troupe::generate
