#include "memory/weights.hpp"

#include <xxhash.h>

#include <cstring>
#include <mutex>
#include <unordered_map>

#include "memory/check.hpp"
#include "memory/pages.hpp"

namespace troupe {
namespace {

// Weights are laid end to end in large chunks, so that small ones get huge pages too. Only the
// pages in use are resident.
constexpr size_t chunk_bytes = size_t{64} << 20;
// Below this size, a weight would leave no whole page to give back, so it lives on the heap.
constexpr size_t heap_bytes = size_t{16} << 10;

struct Weight {
  const std::byte* data = nullptr;
  size_t bytes = 0;
  uint64_t hash = 0;
  std::shared_ptr<std::byte> heap;
  std::shared_ptr<Pages> chunk;
};

class Store : public std::enable_shared_from_this<Store> {
 public:
  std::shared_ptr<const Weight> intern(const std::byte* data, size_t bytes) {
    const uint64_t hash = XXH3_64bits(data, bytes);
    // Declared before the lock: dropping the last reference to a weight takes the lock too.
    std::shared_ptr<const Weight> known;
    const std::scoped_lock lock(mutex_);
    auto& entry = weights_[hash];
    known = entry.lock();
    if (known && known->bytes == bytes && std::memcmp(known->data, data, bytes) == 0) return known;

    auto weight = std::make_unique<Weight>(Weight{.bytes = bytes, .hash = hash});
    weight->data = static_cast<std::byte*>(std::memcpy(reserve(*weight), data, bytes));
    std::shared_ptr<const Weight> shared(
        weight.release(), [store = shared_from_this()](Weight* w) { store->forget(w); });
    if (!known) entry = shared;
    return shared;
  }

 private:
  std::byte* reserve(Weight& weight) {
    if (weight.bytes < heap_bytes) {
      weight.heap = allocate_bytes(weight.bytes);
      return weight.heap.get();
    }
    const size_t size = Pages::rounded(weight.bytes);
    if (size > chunk_bytes / 4) {
      weight.chunk = std::make_shared<Pages>(size);
      return weight.chunk->data();
    }
    weight.chunk = chunk_.lock();
    if (!weight.chunk || used_ + size > chunk_bytes) {
      weight.chunk = std::make_shared<Pages>(chunk_bytes);
      chunk_ = weight.chunk;
      used_ = 0;
    }
    return weight.chunk->data() + std::exchange(used_, used_ + size);
  }

  void forget(Weight* raw) {
    const std::unique_ptr<Weight> weight(raw);
    if (weight->chunk) {
      weight->chunk->discard(static_cast<size_t>(weight->data - weight->chunk->data()),
                             Pages::rounded(weight->bytes));
    }
    const std::scoped_lock lock(mutex_);
    const auto entry = weights_.find(weight->hash);
    if (entry != weights_.end() && entry->second.expired()) weights_.erase(entry);
  }

  std::mutex mutex_;
  std::unordered_map<uint64_t, std::weak_ptr<const Weight>> weights_;
  std::weak_ptr<Pages> chunk_;
  size_t used_ = 0;
};

Tensor share(const Tensor& tensor) {
  if (tensor.bytes() == 0) return tensor.clone();
  static const auto store = std::make_shared<Store>();
  auto weight = store->intern(tensor.data(), tensor.bytes());
  const std::byte* data = weight->data;
  return {tensor.dtype(), tensor.shape(), data, std::move(weight), tensor.layout()};
}

}  // namespace

Weights::~Weights() {
  for (const auto& entry : held_) arena_.remove_weight(entry.second);
}

Tensor Weights::add(const Tensor& tensor) {
  Tensor shared = share(tensor);
  if (!held_.contains(shared.data())) {
    arena_.add_weight(shared);
    held_.emplace(shared.data(), shared);
    bytes_ += shared.bytes();
  }
  return shared;
}

}  // namespace troupe
