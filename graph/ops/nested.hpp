#pragma once

#include "graph/operator.hpp"

namespace troupe {

/// Runs `op` as a part of the dynamic node that is making `call`: its rule, on the values at hand,
/// and then its kernel, into the run's memory. An omitted input is an empty value.
std::vector<Value> run_nested(const std::shared_ptr<const Op>& op, std::span<const Value> inputs,
                              size_t outputs, const Invocation& call);

}  // namespace troupe
