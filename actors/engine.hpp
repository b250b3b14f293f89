#pragma once

#include <memory>
#include <optional>

#include "actors/predictor.hpp"
#include "graph/model.hpp"
#include "memory/arena.hpp"

namespace troupe {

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
};

/// One thread pool and one arena, shared by every model that it compiles. Thread-safe. Copies are
/// the same engine, which lasts as long as any copy or predictor, and then waits for its runs.
class Engine {
 public:
  explicit Engine(const EngineOptions& options = {});

  /// Optimises the model, and reads and packs its weights. Throws `Error`, listing every node that
  /// is certain to fail.
  [[nodiscard]] Predictor compile(const Model& model) const;

  [[nodiscard]] size_t threads() const;
  [[nodiscard]] MemoryStats memory() const;

 private:
  std::shared_ptr<Runtime> runtime_;
};

}  // namespace troupe
