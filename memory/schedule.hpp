#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace troupe {

/// The partial order in which the steps of a region run.
///
/// Steps are dealt onto a few lanes, each a chain, by adding ordering edges to the data edges. A
/// branch gets a lane of its own only if running it in parallel pays; the others fall in line,
/// which lets them share memory. Lanes also make "does a precede b" a table look-up.
class Schedule {
 public:
  struct Step {
    /// The steps whose results this one reads. All have smaller indices.
    std::vector<uint32_t> after;
    /// An estimate of how long the step keeps one worker busy while others could do other work.
    double serial_ns = 0;
  };

  /// A branch with less work than this is not worth handing to another worker.
  static constexpr double branch_ns = 15000;

  Schedule() = default;
  Schedule(std::span<const Step> steps, size_t max_lanes);

  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(lane_.size()); }
  /// How many lanes are in use.
  [[nodiscard]] size_t width() const { return width_; }
  /// The steps that `step` must wait for, with none that another of them implies.
  [[nodiscard]] std::span<const uint32_t> waits_for(uint32_t step) const {
    return waits_for_[step];
  }
  /// Whether `a` always finishes before `b` starts.
  [[nodiscard]] bool precedes(uint32_t a, uint32_t b) const {
    return a < b && a < clocks_[b * lanes_ + lane_[a]];
  }
  /// The first index from which every step follows `step`.
  [[nodiscard]] uint32_t settled(uint32_t step) const { return settled_[step]; }

 private:
  void observe(uint32_t step, uint32_t earlier);
  void settle();

  size_t lanes_ = 1;
  size_t width_ = 0;
  std::vector<uint32_t> lane_;
  // For each step and lane, one more than the last step on the lane that is known to be finished.
  std::vector<uint32_t> clocks_;
  std::vector<uint32_t> settled_;
  std::vector<std::vector<uint32_t>> waits_for_;
};

}  // namespace troupe
