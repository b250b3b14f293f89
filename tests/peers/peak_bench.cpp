// Prints what THREADS threads of this machine reach: GFLOP/s of fp32 multiply-adds in registers,
// and GB/s of reading memory far larger than the caches.
#include <fmt/core.h>

#include <chrono>
#include <thread>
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
  Vec sum = splat(0);
  for (int64_t at = 0; at < count; at += 16) {
    prefetch<1>(data + at, 4096);
    sum = sum + load(data + at);
  }
  store(sum, data);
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

constexpr int64_t floats_per_thread = int64_t{64} << 20;

/// The best of several tries, in billions a second.
double best_rate(double (*work)(float*, int64_t), float* data, int threads) {
  double best = 0;
  for (int attempt = 0; attempt < 12; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> others;
    for (int i = 1; i < threads; ++i)
      others.emplace_back(work, data + i * floats_per_thread, floats_per_thread);
    const double done = work(data, floats_per_thread) * threads;
    others.clear();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, done / time.count());
  }
  return best;
}

void report(int threads) {
  const Pages memory(static_cast<size_t>(threads * floats_per_thread) * sizeof(float));
  auto* const data = reinterpret_cast<float*>(memory.data());
  std::fill_n(data, threads * floats_per_thread, 0.0F);
  fmt::print("{:.1f} {:.1f}\n", best_rate(HWY_DYNAMIC_DISPATCH(multiply), data, threads),
             best_rate(HWY_DYNAMIC_DISPATCH(read), data, threads));
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  try {
    troupe::report(argc > 1 ? std::stoi(argv[1]) : 1);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
#endif
