#pragma once

#include <atomic>
#include <cstddef>

namespace troupe::serve {

/// A bounded amount of something, such as requests or bytes, of which claims hold shares.
class Meter {
 public:
  explicit Meter(size_t limit) : limit_(limit) {}
  [[nodiscard]] size_t limit() const { return limit_; }
  [[nodiscard]] size_t used() const { return used_; }

 private:
  friend class Claim;
  const size_t limit_;
  std::atomic<size_t> used_ = 0;
};

/// A share of a meter, which must outlive it. Claims on different threads may share one.
class Claim {
 public:
  explicit Claim(Meter& meter) : meter_(meter) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { set(0); }

  /// Holds `amount` if it fits. With no other claims anything fits, so nothing is refused for ever.
  [[nodiscard]] bool try_set(size_t amount) {
    size_t used = meter_.used_;
    do {
      if (amount > held_ && used != held_ && used - held_ + amount > meter_.limit_) return false;
    } while (!meter_.used_.compare_exchange_weak(used, used - held_ + amount));
    held_ = amount;
    return true;
  }

  /// Holds `amount` whether it fits or not, for work that has been accepted already.
  void set(size_t amount) {
    meter_.used_ += amount - held_;
    held_ = amount;
  }

 private:
  Meter& meter_;
  size_t held_ = 0;
};

}  // namespace troupe::serve
