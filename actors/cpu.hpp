// What the engine needs from the processor and from the system's limits on it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace troupe {

/// The cores that the affinity mask and the cgroup quota allow this process.
size_t usable_cores();

/// The tightest CPU quota on this process's cgroup and its ancestors, in cores, rounded up.
std::optional<size_t> cgroup_cores(const std::filesystem::path& root = "/");

/// The machine's memory in bytes, or this process's cgroup limit if that is less.
size_t usable_memory();

/// The tightest memory limit on this process's cgroup and its ancestors.
std::optional<size_t> cgroup_memory(const std::filesystem::path& root = "/");

/// One turn of a polling loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// While it lives, this thread treats denormal floats as zero. They are up to 100 times slower.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  uint32_t previous_;
};

}  // namespace troupe
