#pragma once

#include "graph/operator.hpp"

namespace troupe {

/// Fused softmax(where(mask, fill, scale * q k) + bias) v, on tensors of three or four axes. The
/// transposes around it are folded into strides.
class Attention final : public Operator {
 public:
  enum Input : uint8_t { query, key, value, mask, bias, real_tokens };

  /// How an input is seen as an operand of MatMul.
  struct Operand {
    Ints order;
    /// Where several share a tensor, this one has `heads` heads from `first_head`. 0 means all.
    int64_t first_head = 0;
    int64_t heads = 0;
  };

  struct Settings {
    std::array<Operand, 3> operands;
    /// A transpose of the result.
    Ints output_order;
    float scale = 1;
    bool mask_when = true;
    float fill = 0;
  };

  explicit Attention(Settings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] const Settings& settings() const { return settings_; }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  Settings settings_;
};

/// Flags, as [batch, tokens], the tokens that come before the padding, and always the first. It
/// takes an Attention's mask, bias or both, of four axes, and optionally [batch, tokens, ...]
/// shares. Padding is hidden from every query, and has no share.
///
/// An Attention or a Linear that is given the flags computes only those tokens, and gives zeros for
/// the others.
class RealTokens final : public Operator {
 public:
  enum Input : uint8_t { mask, bias, shares };

  explicit RealTokens(const Attention::Settings& settings)
      : mask_when_(settings.mask_when), fill_(settings.fill) {}

  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

  /// How many tokens of each batch a node is to compute, if it has flags as `input` and they fit.
  static std::optional<Ints> counts(const Invocation& call, size_t input);

 private:
  bool mask_when_;
  float fill_;
};

}  // namespace troupe
