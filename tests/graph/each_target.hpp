#pragma once

#include <hwy/targets.h>

#include <catch2/catch.hpp>

namespace troupe::test {

/// Limits the kernels to each instruction set that this machine has, in turn.
class EachTarget {
 public:
  EachTarget() {
    hwy::SetSupportedTargetsForTest(GENERATE(filter(
        [](int64_t target) {
          return target == HWY_EMU128 || (hwy::SupportedTargets() & target) != 0;
        },
        values<int64_t>({HWY_EMU128, HWY_AVX2, HWY_AVX3, HWY_NEON}))));
    hwy::GetChosenTarget().Update(hwy::SupportedTargets());
  }
  EachTarget(const EachTarget&) = delete;
  EachTarget& operator=(const EachTarget&) = delete;
  ~EachTarget() {
    hwy::SetSupportedTargetsForTest(0);
    hwy::GetChosenTarget().DeInit();
  }
};

}  // namespace troupe::test
