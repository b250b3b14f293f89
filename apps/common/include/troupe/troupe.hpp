// Troupe's C++ interface. See docs/cpp.md.
//
//   troupe::Engine engine;
//   auto predictor = engine.compile(troupe::load("model.onnx"));
//   auto outputs = predictor.run({{"x", troupe::Tensor::borrow({1, 4}, values)}});
#pragma once

#include "actors/engine.hpp"  // IWYU pragma: export
#include "graph/log.hpp"      // IWYU pragma: export
#include "models/load.hpp"    // IWYU pragma: export
