#include "actors/cpu.hpp"

#include <sched.h>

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

}  // namespace

std::optional<size_t> cgroup_cores(const fs::path& root) {
  std::optional<size_t> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    const fs::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto cores = quota_in(mount / group))
        tightest = std::min(*cores, tightest.value_or(*cores));
      if (group.empty()) break;
    }
  }
  return tightest;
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
