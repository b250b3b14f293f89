#pragma once

#include "actors/company.hpp"
#include "actors/predictor.hpp"

namespace troupe {

struct InputAxis {
  size_t input;
  size_t axis;
};

/// What the copies of a predictor, and their runs, share.
struct CompiledModel {
  /// Takes a normalized graph.
  CompiledModel(Runtime& runtime, Graph graph);

  /// Checks the inputs against the model's, and puts them in its order.
  [[nodiscard]] std::vector<Value> arrange(std::vector<Input> given) const;

  std::string name;
  std::vector<Port> inputs;
  std::shared_ptr<const std::vector<Port>> outputs;
  /// The sizes to which a pipeline gives one name.
  std::vector<std::array<InputAxis, 2>> equal_sizes;
  std::optional<std::string> row_mixer;
  Weights weights;
  Program program;
  Company company;
};

}  // namespace troupe
