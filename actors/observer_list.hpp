#pragma once

#include <mutex>

#include "actors/engine.hpp"
#include "graph/watch.hpp"
#include "memory/check.hpp"

namespace troupe {

/// The observers that are registered with an engine. Thread-safe.
class ObserverList : public std::enable_shared_from_this<ObserverList> {
 public:
  using Observers = boost::container::static_vector<std::shared_ptr<Observer>, limits::observers>;

  ObserverHandle add(std::shared_ptr<Observer> observer) {
    if (!observer) fail("the observer is null");
    Observer* const key = observer.get();
    {
      const std::scoped_lock lock(mutex_);
      if (observers_.size() == limits::observers)
        fail("an engine may have at most {} observers", limits::observers);
      observers_.push_back(std::move(observer));
      empty_ = false;
    }
    return ObserverHandle({key, [list = weak_from_this()](Observer* gone) {
                             if (const auto owner = list.lock()) owner->remove(gone);
                           }});
  }

  [[nodiscard]] bool empty() const { return empty_.load(std::memory_order_relaxed); }

  [[nodiscard]] Observers current() {
    const std::scoped_lock lock(mutex_);
    return observers_;
  }

  uint64_t next_run_id() { return ++runs_; }

 private:
  void remove(Observer* observer) {
    std::shared_ptr<Observer> last;  // Its destructor is the user's, so it runs unlocked.
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(observers_, observer, &std::shared_ptr<Observer>::get);
    last = std::move(*found);
    observers_.erase(found);
    empty_ = observers_.empty();
  }

  std::atomic<bool> empty_ = true;
  std::atomic<uint64_t> runs_ = 0;
  std::mutex mutex_;
  Observers observers_;
};

}  // namespace troupe
