#pragma once

#include <memory>

#include "graph/observer.hpp"

namespace troupe {

/// An observer that stops a run at the first node that makes a NaN from inputs that have none, or
/// an infinity from finite ones, unless it is making an attention mask.
std::shared_ptr<Observer> make_finite_check();

}  // namespace troupe
