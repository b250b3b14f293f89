#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

namespace troupe {

/// Heap memory for outputs, which belong to the caller. Large blocks that the caller drops are kept
/// for the next run, as the heap would return them to the system and fault them in again.
/// Blocks may outlive the pool. Thread-safe.
class OutputPool : public std::enable_shared_from_this<OutputPool> {
 public:
  explicit OutputPool(size_t most_spare_bytes) : most_spare_bytes_(most_spare_bytes) {}

  std::shared_ptr<std::byte> allocate(size_t bytes);
  /// Frees the spare blocks, and keeps no more until the next `allocate`.
  void clear();

 private:
  struct Block {
    std::shared_ptr<std::byte> data;
    size_t bytes;
  };

  void keep(Block block);

  const size_t most_spare_bytes_;
  std::mutex mutex_;
  std::vector<Block> spare_;
  size_t spare_bytes_ = 0;
  bool in_use_ = false;
};

}  // namespace troupe
