#include "memory/planner.hpp"

#include <catch2/catch.hpp>
#include <random>
#include <set>

namespace troupe {
namespace {

constexpr double large = 10 * Schedule::branch_ns;

/// Which steps always precede which, from the edges alone.
std::vector<std::set<uint32_t>> ancestors_of(const Schedule& schedule) {
  std::vector<std::set<uint32_t>> ancestors(schedule.size());
  for (uint32_t step = 0; step < schedule.size(); ++step) {
    for (const uint32_t earlier : schedule.waits_for(step)) {
      ancestors[step].insert(earlier);
      ancestors[step].insert(ancestors[earlier].begin(), ancestors[earlier].end());
    }
  }
  return ancestors;
}

TEST_CASE("a chain needs two buffers, or one in place", "[planner]") {
  const std::vector<Schedule::Step> steps{{}, {{0}}, {{1}}, {{2}}};
  const Schedule schedule(steps, 4);
  std::vector<Lifetime> lifetimes{{64, 0, {1}}, {64, 1, {2}}, {64, 2, {3}}};
  CHECK(plan_memory(schedule, lifetimes, true).offsets == std::vector<size_t>{0, 64, 0});
  CHECK(plan_memory(schedule, lifetimes, false).offsets == std::vector<size_t>{0, 64, 128});
  lifetimes[1].in_place_of = {0};
  lifetimes[2].in_place_of = {1};
  const MemoryPlan plan = plan_memory(schedule, lifetimes, true);
  CHECK(plan.arena_bytes == 64);
  CHECK(plan.lower_bound_bytes == 64);
  CHECK(plan.unshared_bytes == 192);
  CHECK(plan_memory(Schedule({}, 1), {}, true).arena_bytes == 0);
}

TEST_CASE("large branches run apart, and small ones fall in line and share", "[planner]") {
  const double ns = GENERATE(100.0, large);
  const std::vector<Schedule::Step> steps{{{}, ns}, {{0}, ns}, {{}, ns}, {{2}, ns}, {{1, 3}, ns}};
  const std::vector<Lifetime> lifetimes{{6400, 0, {1}}, {64, 1, {4}}, {6400, 2, {3}}, {64, 3, {4}}};
  const Schedule schedule(steps, 4);
  CHECK(schedule.width() == (ns == large ? 2U : 1U));
  CHECK(plan_memory(schedule, lifetimes, true).arena_bytes == (ns == large ? 12928U : 6528U));
}

TEST_CASE("on random graphs, no two values that can be live together overlap", "[planner]") {
  std::mt19937 random(GENERATE(range(0U, 200U)));
  const auto below = [&](size_t n) { return static_cast<uint32_t>(random() % n); };
  std::vector<Schedule::Step> steps(1 + below(90));
  std::vector<Lifetime> lifetimes;
  for (uint32_t step = 0; step < steps.size(); ++step) {
    steps[step].serial_ns = below(3) == 0 ? large : 100;
    Lifetime made{size_t{below(4)} * 100, step};
    for (uint32_t n = step == 0 ? 0 : below(4); n > 0; --n) {
      const uint32_t input = below(2) == 0 ? below(step) : step - 1 - below(std::min(step, 3U));
      steps[step].after.push_back(input);
      lifetimes[input].readers.push_back(step);
      if (below(2) == 0) made.in_place_of.push_back(input);
    }
    lifetimes.push_back(made);
  }
  const Schedule schedule(steps, 1 + below(6));
  const MemoryPlan plan = plan_memory(schedule, lifetimes, true);
  const auto ancestors = ancestors_of(schedule);

  size_t faults = 0;
  for (uint32_t b = 0; b < steps.size(); ++b) {
    for (const uint32_t input : steps[b].after) faults += !ancestors[b].contains(input);
    faults += plan.offsets[b] % 64 != 0 || plan.offsets[b] + lifetimes[b].bytes > plan.arena_bytes;
    for (uint32_t a = 0; a < b; ++a) {
      faults += schedule.precedes(a, b) != ancestors[b].contains(a);
      if (std::max(plan.offsets[a], plan.offsets[b]) >=
          std::min(plan.offsets[a] + lifetimes[a].bytes, plan.offsets[b] + lifetimes[b].bytes)) {
        continue;
      }
      const bool in_place = plan.offsets[a] == plan.offsets[b] &&
                            lifetimes[a].bytes == lifetimes[b].bytes &&
                            std::ranges::count(lifetimes[b].in_place_of, a) != 0;
      faults += !ancestors[b].contains(a);
      for (const uint32_t reader : lifetimes[a].readers) {
        faults += !ancestors[b].contains(reader) && !(reader == b && in_place);
      }
    }
  }
  CHECK(faults == 0);
  CHECK(plan.lower_bound_bytes <= plan.arena_bytes);
  CHECK(plan.arena_bytes <= plan.unshared_bytes);
}

}  // namespace
}  // namespace troupe
