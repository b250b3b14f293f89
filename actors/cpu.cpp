#include "actors/cpu.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#include "memory/check.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

#if defined(__x86_64__)
constexpr uint32_t flush_bits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero.
uint32_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(uint32_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
constexpr uint32_t flush_bits = 1U << 24U;  // FPCR's flush-to-zero.
uint32_t float_mode() { return __builtin_aarch64_get_fpcr(); }
void set_float_mode(uint32_t mode) { __builtin_aarch64_set_fpcr(mode); }
#else
constexpr uint32_t flush_bits = 0;
uint32_t float_mode() { return 0; }
void set_float_mode(uint32_t /*mode*/) {}
#endif

/// Without a quota, version 2 says "max" and version 1 says -1.
std::optional<size_t> quota_in(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return ceil_div(quota, period);
}

std::optional<size_t> memory_in(const fs::path& group) {
  size_t bytes = 0;
  if (std::ifstream(group / "memory.max") >> bytes) return bytes;
  if (std::ifstream(group / "memory.limit_in_bytes") >> bytes) return bytes;
  return std::nullopt;
}

std::optional<size_t> tightest_limit(const fs::path& root, const std::string& controller,
                                     std::optional<size_t> (*limit_in)(const fs::path&)) {
  std::optional<size_t> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    const bool listed = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!controllers.empty() && !listed) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller);
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto limit = limit_in(mount / group))
        tightest = std::min(*limit, tightest.value_or(*limit));
      if (group.empty()) break;
    }
  }
  return tightest;
}

}  // namespace

std::optional<size_t> cgroup_cores(const fs::path& root) {
  return tightest_limit(root, "cpu", quota_in);
}

std::optional<size_t> cgroup_memory(const fs::path& root) {
  return tightest_limit(root, "memory", memory_in);
}

size_t usable_memory() {
  const auto installed = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(installed, cgroup_memory().value_or(installed));
}

size_t usable_cores() {
  cpu_set_t mask;
  const size_t allowed = sched_getaffinity(0, sizeof mask, &mask) == 0
                             ? static_cast<size_t>(CPU_COUNT(&mask))
                             : std::thread::hardware_concurrency();
  return std::max<size_t>(std::min(allowed, cgroup_cores().value_or(allowed)), 1);
}

FlushDenormals::FlushDenormals() : previous_(float_mode()) {
  set_float_mode(previous_ | flush_bits);
}

FlushDenormals::~FlushDenormals() { set_float_mode(previous_); }

}  // namespace troupe
