#pragma once

#include <memory>
#include <optional>

#include "actors/predictor.hpp"
#include "actors/recorder.hpp"
#include "graph/model.hpp"
#include "memory/arena.hpp"

namespace troupe {

/// PEM files for calls between processes: this one's certificate and key, and the certificate of
/// the authority that must have signed the other's. With none, calls stay on loopback.
struct TlsOptions {
  std::string certificate;
  std::string key;
  std::string authority;

  friend auto operator<=>(const TlsOptions&, const TlsOptions&) = default;
};

/// `bf16` rounds the weights of matrix products, which halves their memory and changes answers.
/// Arithmetic is in float32 either way.
enum class Precision : uint8_t { fp32, bf16 };

/// Throws unless `name` is "fp32" or "bf16".
Precision precision_named(std::string_view name);

struct EngineOptions {
  /// How many threads compute at once, callers included. 0 means as many as the affinity mask and
  /// the cgroup quota allow.
  size_t threads = 0;
  /// Bytes for weights and activations together. Runs wait their turn to stay within it.
  std::optional<size_t> memory_budget;
  // These three are for finding faults. Results differ only without `fuse`, and only by rounding.
  bool reuse = true;
  bool fuse = true;
  bool sequential = false;
  /// Fails a run at the first node that makes a NaN or an infinity. It turns `fuse` off, so that
  /// the node is one of the model's own.
  bool check_finite = false;
  TraceOptions trace;
  TlsOptions tls;
  Precision precision = Precision::fp32;
};

class ObserverList;

/// Keeps an observer registered. Runs that have begun hold on to the observer until they end, so
/// the handle may be reset or destroyed at any time, on any thread, even in a callback.
class ObserverHandle {
 public:
  ObserverHandle() = default;
  void reset() { registration_.reset(); }

 private:
  friend class ObserverList;
  explicit ObserverHandle(std::shared_ptr<void> registration)
      : registration_(std::move(registration)) {}

  std::shared_ptr<void> registration_;
};

/// One thread pool and one arena, shared by every model that it compiles. Thread-safe. Copies are
/// the same engine, which lasts as long as any copy or predictor, and then waits for its runs.
class Engine {
 public:
  explicit Engine(const EngineOptions& options = {});

  /// Optimises the model, and reads and packs its weights. Throws `Error`, listing every node that
  /// is certain to fail.
  [[nodiscard]] Predictor compile(const Model& model) const;

  /// Shows `observer` the runs of all models, from the next that begins until the handle goes.
  [[nodiscard]] ObserverHandle observe(std::shared_ptr<Observer> observer) const;
  /// Null unless `EngineOptions::trace` names a file or a ring.
  [[nodiscard]] Recorder* recorder() const;
  /// Writes out the trace so far, if there is one. Throws if any of it could not be written.
  void flush_trace() const;

  /// Returns once every `run_async` has ended and its callback has been destroyed. A callback must
  /// not call it.
  void wait() const;

  [[nodiscard]] size_t threads() const;
  [[nodiscard]] MemoryStats memory() const;

 private:
  std::shared_ptr<Runtime> runtime_;
};

}  // namespace troupe
