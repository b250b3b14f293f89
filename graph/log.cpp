#include "graph/log.hpp"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "memory/check.hpp"

namespace troupe {
namespace {

spdlog::logger& logger() {
  // It is never destroyed, as an engine in a static variable may outlast it.
  static const auto* const instance = new std::shared_ptr([] {
    if (auto own = spdlog::get("troupe")) return own;
    auto made = spdlog::stderr_logger_mt("troupe");
    made->set_level(spdlog::level::warn);
    return made;
  }());
  return **instance;
}

}  // namespace

void set_log_level(std::string_view level) {
  const auto parsed = spdlog::level::from_str(std::string(level));
  if (parsed == spdlog::level::off && level != "off") fail("\"{}\" is not a log level", level);
  logger().set_level(parsed);
}

bool logs_messages() { return logger().should_log(spdlog::level::trace); }

void log_trace(std::string_view message) { logger().trace(message); }

void log_debug(std::string_view message) { logger().debug(message); }

void log_info(std::string_view message) { logger().info(message); }

void log_warning(std::string_view message) { logger().warn(message); }

void log_error(std::string_view message) { logger().error(message); }

}  // namespace troupe
