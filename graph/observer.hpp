// Watching runs: see docs/tracing.md. All that a callback is given is valid until it returns, and
// a NodeInfo lasts, at one address, as long as its predictor.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "memory/error.hpp"
#include "memory/value.hpp"

namespace troupe {

class Lease;
class Program;

using Time = std::chrono::steady_clock::time_point;

/// A node of a compiled model.
struct NodeInfo {
  std::string_view type;
  /// The source node that it is named after, such as `MatMul "fc1"`.
  std::string_view label;
  /// The other source nodes that were fused into it.
  std::span<const std::string> absorbed;
  /// The step of a pipeline that it belongs to, if any.
  std::string_view step;
  /// Unique in the model, subgraphs included, and counted from 0.
  uint32_t number = 0;
  /// Whether it is a coordinator, which runs subgraphs.
  bool controls = false;
  /// The graph or subgraph that it is in, and the slots there that it reads and writes.
  const Program* program = nullptr;
  std::span<const uint32_t> inputs;
  std::span<const uint32_t> outputs;

  /// Empty for an omitted input.
  [[nodiscard]] std::string_view input_name(size_t i) const;
  [[nodiscard]] std::string_view output_name(size_t i) const;
};

struct RunInfo {
  /// An engine counts from 1 the runs that it offers to observers.
  uint64_t id = 0;
  /// The model's file.
  std::string_view model;
  const Program* program = nullptr;
  Lease* lease = nullptr;
};

/// One activation of a graph: the whole model, a member of an ensemble, an iteration of a loop.
struct FrameInfo {
  /// Counted from 0, the whole model, in each run.
  uint32_t id = 0;
  const FrameInfo* parent = nullptr;
  /// The node in the parent that forked it.
  const NodeInfo* coordinator = nullptr;
  /// Empty for the whole model, and for a frame that the engine made to split a batch.
  std::string_view name;
  /// The block that holds its current region's intermediates, and the block's offset in the lease.
  std::span<const std::byte> slab;
  size_t slab_offset = 0;
};

/// A view of a node's or a run's inputs or outputs. An omitted one is an empty `Value`. Tensors are
/// in the layout that they are stored in, which `Tensor::strides` describes.
class Values {
 public:
  Values() = default;
  explicit Values(std::span<const Value> values) : values_(values.data()), size_(values.size()) {}
  explicit Values(std::span<const Value* const> pointers)
      : pointers_(pointers.data()), size_(pointers.size()) {}

  [[nodiscard]] size_t size() const { return size_; }
  const Value& operator[](size_t i) const {
    if (values_ != nullptr) return values_[i];
    return pointers_[i] != nullptr ? *pointers_[i] : omitted();
  }

 private:
  static const Value& omitted();

  const Value* values_ = nullptr;
  const Value* const* pointers_ = nullptr;
  size_t size_ = 0;
};

/// A stretch of time with a start and an end.
struct Scope {
  enum class Kind : uint8_t {
    run,   ///< From the call to the result, waiting included.
    step,  ///< From the start of a pipeline step's first node to the end of its last.
    node,  ///< A kernel, or a coordinator with all that it forks.
  };

  Kind kind = Kind::run;
  /// The model's file, the step's name or the node's label.
  std::string_view name;
  const RunInfo* run = nullptr;
  const FrameInfo* frame = nullptr;  ///< Null for a run.
  const NodeInfo* node = nullptr;    ///< Null unless it is a node.
  /// Of a run or a node. By its end, a node that works in place has overwritten an input.
  Values inputs;
  Time start;

  // These are set only at the end.
  Time end;
  Values outputs;
  bool failed = false;
  const Error* error = nullptr;  ///< Why a run failed.
};

/// What is known of a message when it is sent.
struct Envelope {
  enum class Kind : uint8_t {
    admit,    ///< From the caller to the arena.
    inputs,   ///< To a node, from the arena or from the last node that it waited for.
    fork,     ///< From a coordinator to a first node of a subgraph.
    join,     ///< From the last node of a subgraph to its coordinator.
    release,  ///< From the last node to the arena.
    reply,    ///< To a remote call, when the other process has answered it or has failed to.
  };

  Time sent;
  /// Null for the caller and the arena.
  const NodeInfo* from = nullptr;
  uint32_t from_frame = 0;
  /// Counted from 1 in each run.
  uint32_t id = 0;
  /// The message whose handling sent this one, or 0.
  uint32_t cause = 0;
  Kind kind = Kind::admit;
};

std::string_view name_of(Envelope::Kind kind);

struct Message : Envelope {
  enum class Outcome : uint8_t {
    done,
    failed,
    skipped,  ///< The run had already failed.
  };

  const RunInfo* run = nullptr;
  /// The receiver and its frame. Both are null for the arena.
  const NodeInfo* to = nullptr;
  const FrameInfo* frame = nullptr;
  Values inputs;

  // These are set only once it has been handled.
  Time start;
  Time end;
  uint32_t worker = 0;
  Outcome outcome = Outcome::done;
  /// A coordinator has them only with the last message of its activation.
  Values outputs;

  /// Where one of its tensors lies in the run's lease, unless it is a weight or the caller's.
  [[nodiscard]] std::optional<size_t> offset_of(const Tensor& tensor) const {
    const auto distance = reinterpret_cast<uintptr_t>(tensor.data()) -
                          reinterpret_cast<uintptr_t>(frame->slab.data());
    if (distance < frame->slab.size()) return frame->slab_offset + distance;
    return search_lease(tensor);
  }

 private:
  [[nodiscard]] std::optional<size_t> search_lease(const Tensor& tensor) const;
};

/// A run takes a block of its lease, or gives one back. Offsets count through the lease's slabs.
struct LeaseEvent {
  const RunInfo* run;
  Time time;
  size_t offset;
  size_t bytes;
  bool taken;
};

/// What an observer wants to see of one run.
struct Interest {
  // Scopes.
  bool runs = false;
  bool steps = false;
  bool nodes = false;
  /// The chance that any one scope is seen. Its start and end are seen together or not at all.
  double probability = 1;

  // Events, which are not sampled.
  bool sends = false;     ///< `sent`.
  bool messages = false;  ///< `forked` and `handled`.
  bool leases = false;    ///< `leased`.

  /// Whether scopes and messages come with their values.
  bool inputs = false;
  bool outputs = false;
};

/// Thrown from the `end` of a node, it fails the run at that node.
class StopRun : public Error {
 public:
  using Error::Error;
};

/// Workers call it, several at once when branches or runs overlap, and a scope may end on another
/// thread than it started on. Anything else that a callback throws is logged, and the run goes on.
class Observer {
 public:
  /// Whatever `start` wants to pass on.
  union Context {
    uint64_t number;
    void* pointer;
  };

  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  /// Asked once, as a run begins. To sample whole runs, answer `{}` for the others.
  virtual Interest interest(const RunInfo& run) = 0;

  virtual Context start(const Scope& /*scope*/) { return {}; }
  virtual void end(const Scope& /*scope*/, Context /*context*/) {}

  // `run` is what `start` returned for the run's scope, or zero if that was not seen.
  virtual void sent(const Message& /*message*/, Context /*run*/) {}
  virtual void handled(const Message& /*message*/, Context /*run*/) {}
  virtual void forked(const RunInfo& /*info*/, const FrameInfo& /*frame*/, Context /*run*/) {}
  virtual void leased(const LeaseEvent& /*event*/, Context /*run*/) {}
};

}  // namespace troupe
