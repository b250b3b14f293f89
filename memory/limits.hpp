// Every fixed limit and bound. docs/limits.md lists those that users can meet.
#pragma once

#include <chrono>
#include <cstddef>

namespace troupe::limits {

inline constexpr size_t rank = 10;
inline constexpr size_t tensor_bytes = size_t{1} << 44;
inline constexpr size_t threads = 1024;
inline constexpr size_t subgraph_depth = 16;

/// Runs that may wait for memory at once. More are refused.
inline constexpr size_t waiting_runs = 65536;
/// Plans kept for each region, the least recently used going first.
inline constexpr size_t cached_plans = 128;
/// Branches of one region that may run at once.
inline constexpr size_t lanes = 16;

/// Constant folding leaves a node alone if it would grow the weights by more than this.
inline constexpr size_t folded_growth_bytes = size_t{1} << 20;
/// ... or if they have already grown by this much in one pass over a graph.
inline constexpr size_t folded_total_bytes = size_t{1} << 28;
/// Tensors of up to this many elements can be shape arithmetic.
inline constexpr size_t shape_elements = 64;
/// The largest tensor whose elements may decide a shape at run time.
inline constexpr size_t shape_input_bytes = size_t{1} << 16;

/// A pipeline's file, the values in it once aliases are written out, and its nodes with those of
/// all that it includes.
inline constexpr size_t pipeline_bytes = size_t{16} << 20;
inline constexpr size_t pipeline_items = 1'000'000;
inline constexpr size_t pipeline_nodes = 1'000'000;
/// How deep pipelines may include one another.
inline constexpr size_t pipeline_depth = 16;
/// The columns of one input.
inline constexpr size_t input_columns = 1'000'000;
/// A batch is run in parts whose largest intermediate is about this size, or else in single rows.
inline constexpr size_t part_bytes = size_t{8} << 20;
/// One row of a file of rows, and how many rows and bytes of them are read ahead and run together.
inline constexpr size_t row_bytes = size_t{64} << 20;
inline constexpr size_t window_rows = 2048;
inline constexpr size_t window_bytes = size_t{32} << 20;

/// An unused slab returns to the operating system after one to two times this long.
inline constexpr std::chrono::milliseconds idle_slab{1000};
/// An idle worker polls for this long before it sleeps.
inline constexpr std::chrono::microseconds spin{200};
/// A worker follows one run for this long before it gives waiting jobs a turn.
inline constexpr std::chrono::microseconds turn{500};

}  // namespace troupe::limits
