#include "memory/schedule.hpp"

#include <algorithm>
#include <functional>

namespace troupe {
namespace {

/// For each step, the work in it and in the steps that can be reached only through it.
std::vector<double> branch_work(std::span<const Schedule::Step> steps) {
  constexpr int64_t root = -1;
  std::vector<int64_t> dominator(steps.size(), root);
  std::vector<double> work(steps.size());
  for (size_t step = 0; step < steps.size(); ++step) {
    work[step] = steps[step].serial_ns;
    if (steps[step].after.empty()) continue;
    int64_t common = steps[step].after.front();
    for (int64_t other : steps[step].after) {
      while (common != other && common != root) {
        int64_t& later = common > other ? common : other;
        later = dominator[static_cast<size_t>(later)];
      }
    }
    dominator[step] = common;
  }
  for (size_t step = steps.size(); step-- > 0;) {
    if (dominator[step] != root) work[static_cast<size_t>(dominator[step])] += work[step];
  }
  return work;
}

}  // namespace

Schedule::Schedule(std::span<const Step> steps, size_t max_lanes)
    : lanes_(std::max<size_t>(max_lanes, 1)),
      lane_(steps.size()),
      clocks_(steps.size() * lanes_),
      settled_(steps.size()),
      waits_for_(steps.size()) {
  const std::vector<double> work = branch_work(steps);
  std::vector<uint32_t> tails;
  std::vector<double> loads;
  for (uint32_t step = 0; step < size(); ++step) {
    std::vector<uint32_t> after = steps[step].after;
    for (const uint32_t earlier : after) observe(step, earlier);

    // Continue a lane that ends in an input, or else take an idle lane for a large branch.
    const bool large = work[step] >= branch_ns;
    auto tail = std::ranges::find_first_of(tails, after);
    if (tail == tails.end() && large) {
      tail = std::ranges::find_if(tails, [&](uint32_t last) { return precedes(last, step); });
    }
    auto lane = static_cast<uint32_t>(tail - tails.begin());
    if (tail != tails.end()) {
      after.push_back(*tail);
    } else if (step == 0 || (large && tails.size() < lanes_)) {
      tails.push_back(step);
      loads.push_back(0);
    } else {
      const auto lightest = std::ranges::min_element(loads) - loads.begin();
      lane = large ? static_cast<uint32_t>(lightest) : lane_[step - 1];
      after.push_back(tails[lane]);
    }

    // Taken latest first, an edge is redundant if those already kept imply it.
    std::fill_n(&clocks_[step * lanes_], lanes_, 0);
    std::ranges::sort(after, std::greater{});
    for (const uint32_t earlier : after) {
      if (precedes(earlier, step)) continue;
      waits_for_[step].push_back(earlier);
      observe(step, earlier);
    }
    lane_[step] = lane;
    tails[lane] = step;
    loads[lane] += steps[step].serial_ns;
  }
  width_ = tails.size();
  settle();
}

void Schedule::observe(uint32_t step, uint32_t earlier) {
  uint32_t* clock = &clocks_[step * lanes_];
  for (size_t lane = 0; lane < lanes_; ++lane) {
    clock[lane] = std::max(clock[lane], clocks_[earlier * lanes_ + lane]);
  }
  clock[lane_[earlier]] = std::max(clock[lane_[earlier]], earlier + 1);
}

void Schedule::settle() {
  // A step settles no earlier than the one before it on its lane, so one backward scan finds all.
  std::vector<uint32_t> bound(lanes_, size());
  for (uint32_t step = size(); step-- > 0;) {
    uint32_t& from = bound[lane_[step]];
    while (precedes(step, from - 1)) --from;
    settled_[step] = from;
  }
}

}  // namespace troupe
