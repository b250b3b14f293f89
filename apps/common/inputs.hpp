// A model's inputs from the command line.
#pragma once

#include <string>
#include <vector>

#include "actors/predictor.hpp"

namespace troupe {

/// Reads each NAME=VALUE. A value is `@FILE` (.npy, .pb or .json), JSON for a numeric input, or
/// text for a string input, and `@FILE` for the bytes of a file. The last two may be repeated to
/// make a batch.
std::vector<Input> read_inputs(const std::vector<Port>& ports,
                               const std::vector<std::string>& arguments);

/// Makes up the inputs that are missing, in the shapes given as NAME=1x3x224x224. A size that is
/// not given follows another of the same name, or is 1. Floats are random and all else is 1.
/// Without `elements`, only tensors small enough to describe a shape get any.
void invent_inputs(const std::vector<Port>& ports, const std::vector<std::string>& shapes,
                   bool elements, std::vector<Input>& inputs);

/// "x float32[1,3], y int64[1]".
std::string describe(const std::vector<Input>& inputs);

/// What is wrong with the form of a NAME=VALUE or NAME=SHAPE argument, or nothing.
std::string check_input_argument(const std::string& argument);
std::string check_shape_argument(const std::string& argument);

}  // namespace troupe
