#include "models/generate/scores.hpp"

#include <algorithm>
#include <cfloat>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "models/generate/scores.cpp"
#include <hwy/foreach_target.h>
// It has to follow that.
#include <hwy/contrib/math/math-inl.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

using generate::Candidate;
using generate::MemberRow;
using generate::Normalizer;

constexpr int64_t group = 4 * lanes;
using Group = std::array<Vec, 4>;

/// Calls `visit(at, vectors)` for each four vectors of a row, padding the last with minus infinity.
template <class Visit>
HWY_INLINE void for_groups(const float* row, int64_t n, const Visit& visit) {
  const auto from = [](const float* p) HWY_ATTR {
    return Group{load(p), load(p + lanes), load(p + 2 * lanes), load(p + 3 * lanes)};
  };
  int64_t at = 0;
  for (; at + group <= n; at += group) visit(at, from(row + at));
  if (at == n) return;
  std::array<float, group> rest{};
  rest.fill(-INFINITY);
  std::copy(row + at, row + n, rest.begin());
  visit(at, from(rest.data()));
}

HWY_INLINE Vec largest_of(const Group& x) {
  return hn::Max(hn::Max(x[0], x[1]), hn::Max(x[2], x[3]));
}

HWY_FLATTEN Normalizer find_normalizer(const float* logits, int64_t n) {
  Vec top = splat(-INFINITY);
  for_groups(logits, n,
             [&](int64_t, const Group& x) HWY_ATTR { top = hn::Max(top, largest_of(x)); });
  top = hn::MaxOfLanes(Floats{}, top);
  Vec sum = splat(0);
  for_groups(logits, n, [&](int64_t, const Group& x) HWY_ATTR {
    sum = sum + ((bounded_exp(x[0] - top) + bounded_exp(x[1] - top)) +
                 (bounded_exp(x[2] - top) + bounded_exp(x[3] - top)));
  });
  return {hn::GetLane(top), std::log(sum_of(sum))};
}

HWY_INLINE Vec log_probability(const MemberRow& member, int64_t at, int64_t n) {
  return load(member.logits + at, n) - splat(member.normalizer.largest) -
         splat(member.normalizer.log_sum);
}

void mean_of_logs(std::span<const MemberRow> members, float reward, int64_t n, float* scores) {
  // A member at a time, so that its numbers stay in registers.
  for (size_t i = 0; i < members.size(); ++i) {
    const MemberRow member = members[i];
    const float shift = i + 1 == members.size() ? reward : 0;
    for (int64_t at = 0; at < n; at += lanes) {
      const Vec before = i == 0 ? splat(0) : load(scores + at, n - at);
      const Vec sum = before + splat(member.weight) * log_probability(member, at, n - at);
      store(sum + splat(shift), scores + at, n - at);
    }
  }
}

void log_of_mean(std::span<const MemberRow> members, float reward, int64_t n, float* scores) {
  for (int64_t at = 0; at < n; at += lanes) {
    Vec top = splat(-FLT_MAX);
    for (const MemberRow& member : members) top = hn::Max(top, log_probability(member, at, n - at));
    Vec sum = splat(0);
    for (const MemberRow& member : members) {
      sum = hn::MulAdd(splat(member.weight), bounded_exp(log_probability(member, at, n - at) - top),
                       sum);
    }
    const Vec score = top + hn::Log(Floats{}, sum) + splat(reward);
    store(hn::IfThenElse(sum == splat(0), splat(-INFINITY), score), scores + at, n - at);
  }
}

HWY_FLATTEN void select_best(const float* scores, int64_t n, size_t k,
                             std::vector<Candidate>& best) {
  float bar = -INFINITY;
  for_groups(scores, n, [&](int64_t first, const Group& x) HWY_ATTR {
    if (hn::AllFalse(Floats{}, largest_of(x) > splat(bar))) return;
    for (int64_t at = first; at < std::min(first + group, n); ++at) {
      if (!(scores[at] > bar)) continue;
      if (best.size() == k) best.pop_back();
      best.insert(std::ranges::upper_bound(best, scores[at], std::greater{}, &Candidate::score),
                  {static_cast<generate::Token>(at), scores[at]});
      if (best.size() == k) bar = best.back().score;
    }
  });
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(find_normalizer);
HWY_EXPORT(mean_of_logs);
HWY_EXPORT(log_of_mean);
HWY_EXPORT(select_best);

generate::Normalizer generate::normalizer_of(const float* logits, int64_t n) {
  return HWY_DYNAMIC_DISPATCH(find_normalizer)(logits, n);
}

void generate::combine_scores(std::span<const MemberRow> members, GenerateOptions::Combine how,
                              float reward, int64_t n, float* scores) {
  if (how == GenerateOptions::Combine::prob && members.size() > 1) {
    return HWY_DYNAMIC_DISPATCH(log_of_mean)(members, reward, n, scores);
  }
  HWY_DYNAMIC_DISPATCH(mean_of_logs)(members, reward, n, scores);
}

std::vector<generate::Candidate> generate::best_scores(const float* scores, int64_t n, size_t k) {
  std::vector<Candidate> best;
  best.reserve(k);
  HWY_DYNAMIC_DISPATCH(select_best)(scores, n, k, best);
  return best;
}

}  // namespace troupe
#endif
