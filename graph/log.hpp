#pragma once

#include <string_view>

namespace troupe {

/// Sets how much Troupe writes to standard error: "trace", "debug", "info", "warn" (the default),
/// "error" or "off". It goes through the spdlog logger named "troupe".
void set_log_level(std::string_view level);

void log_debug(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);

}  // namespace troupe
