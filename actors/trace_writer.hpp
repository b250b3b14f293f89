#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace troupe::trace {

/// Calls `write` on a thread of its own, `lag` after a request, and sleeps when there is none.
/// `write` returns whether it expects more, which spares the workers the cost of waking it.
class Writer {
 public:
  Writer(std::chrono::milliseconds lag, std::function<bool()> write)
      : lag_(lag),
        write_(std::move(write)),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  /// An `urgent` request does not wait out the lag.
  void request(bool urgent = false) {
    if (urgent ? urgent_.load() : requested_.load()) return;
    const std::scoped_lock lock(mutex_);
    requested_ = true;
    if (urgent) urgent_ = true;
    wakeup_.notify_one();
  }

 private:
  void run(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "troupe.trace");
    std::unique_lock lock(mutex_);
    while (wakeup_.wait(lock, stop, [&] { return requested_.load(); }) && !stop.stop_requested()) {
      wakeup_.wait_for(lock, stop, lag_, [&] { return urgent_.load(); });
      requested_ = urgent_ = false;
      lock.unlock();
      if (write_()) requested_ = true;
      lock.lock();
    }
  }

  std::chrono::milliseconds lag_;
  std::function<bool()> write_;
  std::mutex mutex_;
  std::condition_variable_any wakeup_;
  std::atomic<bool> requested_ = false;
  std::atomic<bool> urgent_ = false;
  std::jthread thread_;
};

}  // namespace troupe::trace
