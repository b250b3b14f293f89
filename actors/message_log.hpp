#pragma once

#include <string>

#include "graph/observer.hpp"

namespace troupe {

/// Logs each message as it is sent, at the level "trace".
Observer& message_log();

/// `vote/member 2/MatMul "fc1"`: the node, after its step and member if it has them.
std::string actor_name(std::string_view step, std::string_view member, std::string_view label);
inline std::string actor_name(const NodeInfo& node) {
  return actor_name(node.step, {}, node.label);
}

}  // namespace troupe
