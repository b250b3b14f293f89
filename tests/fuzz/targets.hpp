// A fuzz target for each parser that Troupe has of its own.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tests/support.hpp"

namespace troupe::fuzz {

using Seeds = std::vector<std::string>;

struct Target {
  std::string_view name;
  /// Valid inputs, to start from.
  Seeds (*seeds)();
  /// Parses the bytes, and uses the result as the product would.
  void (*use)(std::string_view bytes);

  /// Says whether the bytes were accepted. Anything but Troupe's own errors is let through.
  [[nodiscard]] bool accepts(std::string_view bytes) const;
};

/// Throws, listing the names that there are.
const Target& find_target(std::string_view name);

/// Where inputs are saved, beside the small models that pipelines and plans refer to.
const test::Folder& workspace();

Seeds onnx_seeds();
Seeds pipeline_seeds();
Seeds npy_seeds();
Seeds tokenizer_seeds();
Seeds request_seeds();
Seeds trace_seeds();
Seeds plan_seeds();

}  // namespace troupe::fuzz
