// The bounds on tracing. docs/tracing.md lists them.
#pragma once

#include <chrono>
#include <cstddef>

namespace troupe::limits {

/// What one thread, or in a ring one run, may have recorded and not yet written.
inline constexpr size_t trace_buffer_bytes = size_t{16} << 20;
/// Once a trace file has this much, values aside, it takes no more runs.
inline constexpr size_t trace_file_bytes = size_t{1} << 30;
/// What a ring's sampled runs may come to, and likewise its failed and slow ones.
inline constexpr size_t trace_ring_bytes = size_t{32} << 20;
/// How far a trace file lags behind, which is what a crash loses.
inline constexpr std::chrono::milliseconds trace_lag{20};
inline constexpr std::chrono::milliseconds trace_ring_lag{1000};

}  // namespace troupe::limits
