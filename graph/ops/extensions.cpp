// The operators of domains other than ONNX's own.
#include "graph/ops/registry.hpp"

namespace troupe {

std::vector<OpSpec> extension_ops() { return {}; }

}  // namespace troupe
