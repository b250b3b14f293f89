// The two ways to a MemoryReport. Neither fills in the weights.
#pragma once

#include "actors/predictor.hpp"

namespace troupe {

/// Reads it off the plan of a program that does not depend on data.
MemoryReport predict_memory(const Program& program, std::span<const Value> inputs);

/// Calls `run`, which is to make one run under the observer, and reports what that run did.
MemoryReport measure_memory(const std::function<void(Observer&)>& run);

}  // namespace troupe
