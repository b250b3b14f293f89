#pragma once

#include <string_view>

namespace troupe {

/// Sets how much Troupe writes to standard error: "trace", "debug", "info", "warn" (the default),
/// "error" or "off". It goes through the spdlog logger named "troupe".
void set_log_level(std::string_view level);
/// Whether the level is "trace", at which every message between actors is logged.
[[nodiscard]] bool logs_messages();

void log_trace(std::string_view message);
void log_debug(std::string_view message);
void log_info(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);

}  // namespace troupe
