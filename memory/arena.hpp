#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "memory/output_pool.hpp"
#include "memory/pages.hpp"
#include "memory/tensor.hpp"

namespace troupe {

struct MemoryStats {
  size_t weight_bytes = 0;  ///< Of all loaded models, equal weights counted once.
  size_t leased_bytes = 0;  ///< Held by runs now, their outputs included.
  size_t idle_bytes = 0;    ///< Kept for the next run.
  size_t peak_bytes = 0;    ///< The most that leased and idle bytes have ever come to.
};

/// The slabs of one engine, and the books that keep them and the weights within a budget. It never
/// waits: queueing is the arena actor's job. Thread-safe.
class Arena {
 public:
  explicit Arena(size_t budget);

  [[nodiscard]] MemoryStats stats() const;
  /// The most that one run could hold.
  [[nodiscard]] size_t room_for_one_run() const;
  [[nodiscard]] size_t budget() const { return budget_; }
  [[nodiscard]] OutputPool& outputs() const { return *outputs_; }

  /// Counts a weight against the budget, once for each address. Throws if it does not fit.
  void add_weight(const Tensor& weight);
  void remove_weight(const Tensor& weight);

  /// A slab of at least `bytes`, or nothing if the budget has no room. `beside` more bytes, held
  /// elsewhere, are charged with it. With `exact`, an idle slab that is too large is not used.
  std::optional<Pages> take(size_t bytes, size_t beside, bool exact);
  void give_back(Pages slab, size_t beside);

  /// Unmaps the slabs that have been idle since the previous call. Says whether any are left.
  bool trim();

 private:
  struct Idle {
    Pages slab;
    bool stale = false;
  };

  void drop_idle(size_t keep_bytes);

  const size_t budget_;
  const std::shared_ptr<OutputPool> outputs_;
  mutable std::mutex mutex_;
  MemoryStats stats_;
  std::vector<Idle> idle_;
  std::unordered_map<const void*, size_t> weight_users_;
};

}  // namespace troupe
