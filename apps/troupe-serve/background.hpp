#pragma once

#include <functional>
#include <memory>

namespace troupe::serve {

/// Threads for work that would hold up the network thread or a worker.
class Background {
 public:
  explicit Background(size_t threads);
  /// Finishes every job.
  ~Background();

  /// `job` must not throw.
  void post(std::function<void()> job);

 private:
  struct Threads;
  std::unique_ptr<Threads> threads_;
};

}  // namespace troupe::serve
