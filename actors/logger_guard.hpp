#pragma once

#include <caf/logger.hpp>

namespace troupe {

/// A thread that makes an actor system, or spawns in one, keeps hold of that system's logger. The
/// system's destructor then waits for ever on any other thread, and frees the logger twice if the
/// process is exiting. One of these in every such scope lets go at its end.
struct LoggerGuard {
  LoggerGuard() = default;
  LoggerGuard(const LoggerGuard&) = delete;
  LoggerGuard& operator=(const LoggerGuard&) = delete;
  ~LoggerGuard() { caf::logger::set_current_actor_system(nullptr); }
};

}  // namespace troupe
