// Every fixed limit and bound but the HTTP server's. docs/limits.md lists those that users can
// meet.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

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
/// A tensor with no elements takes no memory, yet its JSON has a "[]" for each of its rows.
inline constexpr int64_t empty_json_lists = 10'000'000;

/// An unused slab returns to the operating system after one to two times this long.
inline constexpr std::chrono::milliseconds idle_slab{1000};
/// An idle worker polls for this long before it sleeps.
inline constexpr std::chrono::microseconds spin{200};
/// A worker follows one run for this long before it gives waiting jobs a turn.
inline constexpr std::chrono::microseconds turn{500};

// ONNX files

/// How deep local functions may call one another, and what their bodies may come to in all.
inline constexpr size_t function_depth = 64;
inline constexpr size_t inlined_nodes = 500'000;
inline constexpr size_t inlined_bytes = size_t{1} << 30;
/// What the sparse tensors of a model may take once their zeros are written out.
inline constexpr size_t densified_bytes = size_t{1} << 31;
/// Items of a sequence that SequenceMap works on at once.
inline constexpr size_t mapped_items = 64;
/// Times that the types of one subgraph may be inferred, as the loops around it settle theirs.
inline constexpr size_t subgraph_inferences = 4096;

// Images

/// Of any image, decoded or resized. Pillow refuses files past the same figure.
inline constexpr int64_t image_pixels = 178'956'970;
/// This bounds the tables that grow with one side, such as a filter's weights.
inline constexpr int64_t image_side = 1'000'000;
/// Each scan is a pass over the whole image, and can take as little as ten bytes of the file.
inline constexpr int jpeg_scans = 100;
/// Boxes kept from one image by non-maximum suppression, as in YOLO's own code.
inline constexpr size_t yolo_boxes = 300;

// Generation

inline constexpr int64_t beam = 256;
inline constexpr int64_t new_tokens = int64_t{1} << 20;
inline constexpr int64_t generating_members = 64;
/// How many tokens a model is taken to hold if its files do not say.
inline constexpr int64_t assumed_positions = 512;

/// A larger batch is decoded in parts, each of at most this many hypotheses and source tokens.
inline constexpr int64_t decoding_rows = 128;
inline constexpr int64_t decoding_source_tokens = 8192;

// Shard plans

inline constexpr int64_t ranks = 4096;
inline constexpr int64_t table_rows = int64_t{1} << 40;
inline constexpr int64_t table_width = int64_t{1} << 16;
/// The shards that the tables would have if each were cut as finely as it may be.
inline constexpr int64_t shards = 4'000'000;

// Observers and traces

/// Observers registered with one engine. A run may also have its own, and the log's. With more, an
/// empty `std::optional<Span>` would pass 80 bytes, which GCC takes 5 ns to clear.
inline constexpr size_t observers = 5;
/// What one thread, or in a ring one run, may have recorded and not yet written.
inline constexpr size_t trace_buffer_bytes = size_t{16} << 20;
/// Once a trace file has this much, values aside, it takes no more runs.
inline constexpr size_t trace_file_bytes = size_t{1} << 30;
/// What a ring's sampled runs may come to, and likewise its failed and slow ones.
inline constexpr size_t trace_ring_bytes = size_t{32} << 20;
/// How far a trace file lags behind, which is what a crash loses.
inline constexpr std::chrono::milliseconds trace_lag{20};
inline constexpr std::chrono::milliseconds trace_ring_lag{1000};

// Calls between processes

/// CAF gives the length of a message 32 bits.
inline constexpr size_t message_bytes = size_t{2} << 30;
/// How often waiting calls are checked for a deadline or a cancellation.
inline constexpr std::chrono::milliseconds call_tick{2};
/// A rank that is silent this long is pinged, and is sent no more calls until it answers.
inline constexpr std::chrono::milliseconds rank_doubt{250};
/// ... and after this long its calls fail.
inline constexpr std::chrono::seconds rank_stall{5};

}  // namespace troupe::limits
