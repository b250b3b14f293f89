// Prints what THREADS threads of this machine sustain for SECONDS each: GFLOP/s of fp32
// multiply-adds in registers, and GB/s of reading memory far larger than the caches.
#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <vector>

#include "memory/pages.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/peers/peak_bench.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

// Each returns the work that it did, and leaves a sum in `data` so that the work is not removed.

double multiply(float* data, int64_t /*count*/) {
  constexpr int64_t turns = 4'000'000;
  constexpr int64_t chains = 12;
  Vec sums[chains];
  for (int64_t i = 0; i < chains; ++i) sums[i] = load(data + i * lanes);
  const Vec factor = splat(data[0]);
  for (int64_t turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 12
    for (Vec& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
  for (int64_t i = 0; i < chains; ++i) store(sums[i], data + i * lanes);
  return 2.0 * turns * chains * lanes;
}

double read(float* data, int64_t count) {
  // Several streams at once are faster than one.
  constexpr int64_t streams = 4;
  const int64_t length = count / streams;
  Vec sums[streams];
  for (Vec& sum : sums) sum = splat(0);
  for (int64_t at = 0; at < length; at += lanes) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < streams; ++i) sums[i] = sums[i] + load(data + i * length + at);
  }
  store((sums[0] + sums[1]) + (sums[2] + sums[3]), data);
  return static_cast<double>(count) * sizeof(float);
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {
namespace {

HWY_EXPORT(multiply);
HWY_EXPORT(read);

constexpr int64_t floats_per_thread = int64_t{32} << 20;

/// The kernel may otherwise leave two new threads on one CPU for the whole of a short measurement.
void keep_to_cpu(int index) {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof(cpus), &cpus);
  index %= CPU_COUNT(&cpus);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &cpus) && index-- != 0) CPU_CLR(cpu, &cpus);
  }
  sched_setaffinity(0, sizeof(cpus), &cpus);
}

/// The median of one thread's tries that fit the time, in billions a second.
double median_rate(double (*work)(float*, int64_t), float* data, double seconds) {
  std::vector<double> rates;
  for (double spent = 0; rates.empty() || spent < seconds * 1e9;) {
    const auto start = std::chrono::steady_clock::now();
    const double done = work(data, floats_per_thread);
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    rates.push_back(done / time.count());
    spent += time.count();
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

double total_rate(double (*work)(float*, int64_t), float* data, int threads, double seconds) {
  std::vector<std::future<double>> rates;
  rates.reserve(static_cast<size_t>(threads));
  for (int i = 0; i < threads; ++i) {
    rates.push_back(std::async(std::launch::async, [=] {
      keep_to_cpu(i);
      return median_rate(work, data + i * floats_per_thread, seconds);
    }));
  }
  double total = 0;
  for (auto& rate : rates) total += rate.get();
  return total;
}

void report(int threads, double seconds) {
  const Pages memory(static_cast<size_t>(threads * floats_per_thread) * sizeof(float));
  auto* const data = reinterpret_cast<float*>(memory.data());
  std::fill_n(data, threads * floats_per_thread, 0.0F);
  fmt::print("{:.1f} {:.1f}\n", total_rate(HWY_DYNAMIC_DISPATCH(multiply), data, threads, seconds),
             total_rate(HWY_DYNAMIC_DISPATCH(read), data, threads, seconds));
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  try {
    troupe::report(argc > 1 ? std::stoi(argv[1]) : 1, argc > 2 ? std::stod(argv[2]) : 0.5);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
#endif
