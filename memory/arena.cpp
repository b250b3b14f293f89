#include "memory/arena.hpp"

#include <algorithm>

#include "memory/check.hpp"

namespace troupe {

Arena::Arena(size_t budget)
    : budget_(budget),
      outputs_(std::make_shared<OutputPool>(std::min(size_t{64} << 20, budget / 16))) {}

MemoryStats Arena::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

size_t Arena::room_for_one_run() const { return budget_ - stats().weight_bytes; }

void Arena::add_weight(const Tensor& weight) {
  const std::scoped_lock lock(mutex_);
  if (!weight_users_.contains(weight.data())) {
    if (weight.bytes() > budget_ - stats_.weight_bytes) {
      throw Error(
          fmt::format("the weights do not fit in the memory budget of {}", format_bytes(budget_)),
          Error::Kind::out_of_memory);
    }
    stats_.weight_bytes += weight.bytes();
    drop_idle(budget_ - std::min(budget_, stats_.weight_bytes + stats_.leased_bytes));
  }
  ++weight_users_[weight.data()];
}

void Arena::remove_weight(const Tensor& weight) {
  const std::scoped_lock lock(mutex_);
  if (--weight_users_[weight.data()] != 0) return;
  weight_users_.erase(weight.data());
  stats_.weight_bytes -= weight.bytes();
}

std::optional<Pages> Arena::take(size_t bytes, size_t beside, bool exact) {
  bytes = Pages::rounded(bytes);
  const std::scoped_lock lock(mutex_);
  size_t room = budget_ - std::min(budget_, stats_.weight_bytes + stats_.leased_bytes);
  if (beside > room || bytes > room - beside) return std::nullopt;
  room -= beside;

  Pages slab;
  if (bytes != 0) {
    const size_t largest = exact ? bytes : room;
    const auto fit = [&](const Idle& idle) {
      const size_t size = idle.slab.size();
      return size >= bytes && size <= largest ? size : SIZE_MAX;
    };
    const auto best = std::ranges::min_element(idle_, {}, fit);
    if (best != idle_.end() && fit(*best) != SIZE_MAX) {
      slab = std::move(best->slab);
      idle_.erase(best);
      stats_.idle_bytes -= slab.size();
    } else {
      // The new slab replaces idle ones, so memory is that of the largest run, not of all runs.
      drop_idle(0);
      slab = Pages(bytes);
    }
  }
  drop_idle(room - slab.size());
  stats_.leased_bytes += slab.size() + beside;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.leased_bytes + stats_.idle_bytes);
  return slab;
}

void Arena::give_back(Pages slab, size_t beside) {
  const std::scoped_lock lock(mutex_);
  stats_.leased_bytes -= slab.size() + beside;
  if (slab.size() == 0) return;
  stats_.idle_bytes += slab.size();
  idle_.push_back({std::move(slab)});
}

bool Arena::trim() {
  outputs_->clear();
  const std::scoped_lock lock(mutex_);
  std::erase_if(idle_, [](const Idle& idle) { return idle.stale; });
  stats_.idle_bytes = 0;
  for (Idle& idle : idle_) {
    idle.stale = true;
    stats_.idle_bytes += idle.slab.size();
  }
  return !idle_.empty();
}

void Arena::drop_idle(size_t keep_bytes) {
  while (stats_.idle_bytes > keep_bytes) {
    stats_.idle_bytes -= idle_.back().slab.size();
    idle_.pop_back();
  }
}

}  // namespace troupe
