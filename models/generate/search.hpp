#pragma once

#include "graph/dispatch.hpp"
#include "models/generate/ensemble.hpp"

namespace troupe::generate {

/// The coordinator of a `generate` step. It sorts its rows by length and decodes them in batches.
class Generate final : public Control, public BatchesItself {
 public:
  explicit Generate(Ensemble ensemble) : ensemble_(std::move(ensemble)) {}

  [[nodiscard]] const Ensemble& ensemble() const { return ensemble_; }
  [[nodiscard]] std::vector<std::string> output_names() const;

  void infer(Inference& in) const override;
  [[nodiscard]] std::unique_ptr<Activation> activate(std::span<const Type> outputs) const override;
  [[nodiscard]] std::vector<std::string> subgraph_names() const override;

 private:
  Ensemble ensemble_;
};

}  // namespace troupe::generate
