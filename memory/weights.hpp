#pragma once

#include <unordered_map>

#include "memory/arena.hpp"

namespace troupe {

/// The weights of one model. Their bytes lie in a store for the whole process, which holds equal
/// bytes once, and they count against an arena's budget until this is destroyed.
class Weights {
 public:
  explicit Weights(Arena& arena) : arena_(arena) {}
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;
  ~Weights();

  /// Returns the stored copy of `tensor`, which nothing may write to. Throws if it does not fit.
  Tensor add(const Tensor& tensor);
  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  Arena& arena_;
  std::unordered_map<const void*, Tensor> held_;
  size_t bytes_ = 0;
};

}  // namespace troupe
