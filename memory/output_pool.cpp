#include "memory/output_pool.hpp"

#include <algorithm>

#include "memory/tensor.hpp"

namespace troupe {
namespace {

// The heap itself reuses blocks smaller than this.
constexpr size_t least_kept_bytes = size_t{128} << 10;

}  // namespace

std::shared_ptr<std::byte> OutputPool::allocate(size_t bytes) {
  if (bytes < least_kept_bytes || bytes > most_spare_bytes_) return allocate_bytes(bytes);
  Block block{nullptr, bytes};
  {
    const std::scoped_lock lock(mutex_);
    in_use_ = true;
    const auto fit = std::ranges::find_if(spare_, [&](const Block& spare) {
      return spare.bytes >= bytes && spare.bytes - bytes <= bytes / 4;
    });
    if (fit != spare_.end()) {
      block = std::move(*fit);
      spare_.erase(fit);
      spare_bytes_ -= block.bytes;
    } else {
      // As in the arena, new sizes replace old ones.
      spare_.clear();
      spare_bytes_ = 0;
    }
  }
  if (!block.data) block.data = allocate_bytes(bytes);
  std::byte* const data = block.data.get();
  return {data, [block = std::move(block), pool = weak_from_this()](std::byte*) mutable {
            Block dropped = std::move(block);
            if (const auto owner = pool.lock()) owner->keep(std::move(dropped));
          }};
}

void OutputPool::clear() {
  const std::scoped_lock lock(mutex_);
  in_use_ = false;
  spare_.clear();
  spare_bytes_ = 0;
}

void OutputPool::keep(Block block) {
  const std::scoped_lock lock(mutex_);
  if (!in_use_ || spare_bytes_ + block.bytes > most_spare_bytes_) return;
  spare_bytes_ += block.bytes;
  spare_.push_back(std::move(block));
}

}  // namespace troupe
