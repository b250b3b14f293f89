#pragma once

#include "models/pipeline/item.hpp"

namespace troupe::pipeline {

/// The positions of the entries of `steps`, each after those that it reads. Notes the names in them
/// and in `outputs` that nothing defines, and each cycle.
std::vector<size_t> order_steps(const Item& inputs, const Item& steps, const Item& outputs,
                                Problems& problems);

}  // namespace troupe::pipeline
