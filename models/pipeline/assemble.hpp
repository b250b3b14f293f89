#pragma once

#include "models/pipeline/steps.hpp"

namespace troupe::pipeline {

/// An output of the pipeline.
struct Result {
  std::string name;
  Source source;
};

/// Joins the steps into one graph. A step that only one branch of a `when` needs goes into that
/// branch. Every step also stands in the graph itself, where it runs only if its value is asked
/// for.
Graph assemble(const Steps& steps, const std::vector<Result>& results);

/// The steps and what flows between them, in Graphviz's language.
std::string draw(const Steps& steps, const std::vector<Result>& results);

}  // namespace troupe::pipeline
