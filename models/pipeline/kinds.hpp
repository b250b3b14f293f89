// The kinds of step.
#pragma once

#include "models/pipeline/step.hpp"

namespace troupe::pipeline {

StepKind model_step();
StepKind op_step();
StepKind ensemble_step();
StepKind tokenize_step();
StepKind detokenize_step();
StepKind pool_step();
StepKind image_step();
StepKind detect_step();
StepKind crop_step();
StepKind labels_step();
StepKind generate_step();

/// The kind of a step, or of a `member` of one. Notes each key that is not one of that kind's.
const StepKind& find_kind(const Item& step, Problems& problems, bool member = false);

/// The names of classes, from a list, a text file with one on each line, or a `config.json` or its
/// folder.
std::vector<std::string> read_labels(const Item& item);

}  // namespace troupe::pipeline
