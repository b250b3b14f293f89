#pragma once

#include <cstdint>

namespace troupe::limits {

inline constexpr int64_t beam = 256;
inline constexpr int64_t new_tokens = int64_t{1} << 20;
inline constexpr int64_t generating_members = 64;
/// How many tokens a model is taken to hold if its files do not say.
inline constexpr int64_t assumed_positions = 512;

/// A larger batch is decoded in parts, each of at most this many hypotheses and source tokens.
inline constexpr int64_t decoding_rows = 128;
inline constexpr int64_t decoding_source_tokens = 8192;

}  // namespace troupe::limits
