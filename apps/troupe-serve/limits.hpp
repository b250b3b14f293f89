// The server's fixed limits. docs/serving.md lists those that clients can meet.
#pragma once

#include <chrono>
#include <cstddef>

namespace troupe::limits {

/// As sent, and again after decompression.
inline constexpr size_t body_bytes = size_t{64} << 20;
inline constexpr size_t header_bytes = size_t{16} << 10;
inline constexpr size_t json_depth = 32;
/// Values in one JSON document, not counting the numbers of tensors.
inline constexpr size_t json_values = size_t{1} << 20;
/// Elements of one string tensor in a request.
inline constexpr size_t request_strings = size_t{1} << 20;
/// The outputs of one request, as tensors.
inline constexpr size_t answer_bytes = size_t{512} << 20;

/// A body up to this size is decoded or encoded in passing, by the thread that has it. It is also
/// never refused for its size, as the limit on connections bounds all such bodies together.
inline constexpr size_t small_body_bytes = size_t{16} << 10;
/// A smaller response is not worth compressing.
inline constexpr size_t compressed_bytes = size_t{1} << 10;

/// A connection with no request is closed after this long. Proxies usually give up after a minute.
inline constexpr std::chrono::seconds idle_connection{120};
/// How long a connection that is being closed is still read from. Closing with unread bytes would
/// reset it, and the client could lose the response.
inline constexpr std::chrono::seconds linger{2};
/// After the last answer at shutdown, how long the requests already on their way have to arrive and
/// be refused.
inline constexpr std::chrono::milliseconds last_call{200};
/// While answers come within this time, the network thread polls for them instead of sleeping.
inline constexpr std::chrono::microseconds quick_answer{100};
/// How often connections' time limits are checked.
inline constexpr std::chrono::milliseconds sweep{250};

/// Threads that decode and encode larger bodies.
inline constexpr size_t coders = 8;
/// Batch sizes that one model's statistics list.
inline constexpr size_t batch_sizes = 1024;
/// Loads and unloads that may wait their turn.
inline constexpr size_t waiting_controls = 64;
inline constexpr std::chrono::seconds warm_up{2};
/// By default, a trace's ring keeps this many runs of each kind, and a run is slow after this long.
inline constexpr size_t traced_runs = 32;
inline constexpr std::chrono::seconds slow_run{1};
/// Subsets of one pipeline's outputs that are compiled on their own.
inline constexpr size_t output_subsets = 8;

}  // namespace troupe::limits
