#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "graph/observer.hpp"

namespace troupe {

struct TraceOptions {
  /// Tensors are users' data, so by default none is stored.
  enum class Values : uint8_t {
    none,
    inputs,  ///< Each run's inputs and outputs, for `troupe-trace replay`.
    all,     ///< Every node's outputs too, for `troupe-trace diff`.
  };

  /// The file to write. A ring can do without.
  std::string path;
  Values values = Values::none;
  /// One run in this many is recorded, starting with the first. With 0, none is.
  size_t every = 1;
  /// With 0, runs are appended to the file as they go. Otherwise the trace is a ring of the latest
  /// `keep` sampled runs and the latest `keep` that failed or were slow, sampled or not.
  size_t keep = 0;
  std::optional<std::chrono::nanoseconds> slow;
};

/// The observer that writes traces, for one engine. A thread of its own does the writing. When that
/// falls behind, events are dropped and counted, unless all values are stored. Thread-safe.
class Recorder : public Observer {
 public:
  /// Throws if the file cannot be written, or holds something other than a trace.
  static std::shared_ptr<Recorder> make(const TraceOptions& options);

  [[nodiscard]] virtual size_t every() const = 0;
  virtual void set_every(size_t every) = 0;
  /// The ring, as the bytes of a trace file. Throws if this is not a ring.
  [[nodiscard]] virtual std::string snapshot() = 0;
  /// Brings the file up to date. Throws if any write has failed, after which nothing is appended.
  virtual void flush() = 0;
};

}  // namespace troupe
