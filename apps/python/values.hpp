// Conversions between Python's objects and Troupe's values. They all need the GIL.
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

#include "actors/predictor.hpp"

namespace troupe::python {

/// A value for an input of this `type`. It may borrow the memory of objects that it adds to `held`.
Value to_value(pybind11::handle object, const Type& type, std::vector<pybind11::object>& held);

/// An array that shares a tensor's memory, or a list or a dictionary of such.
pybind11::object to_object(const Value& value, const Type& type);

}  // namespace troupe::python
