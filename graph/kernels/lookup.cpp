#include "graph/kernels/lookup.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graph/kernels/lookup.cpp"
#include <hwy/foreach_target.h>

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {
namespace {

/// Null if another shard has the row.
HWY_INLINE const float* row_of(const Lookup& p, int64_t position) {
  const int64_t id = p.ids[position];
  const int64_t row = (id < 0 ? id + p.table_rows : id) - p.first_row;
  return row >= 0 && row < p.rows ? p.table + row * p.width : nullptr;
}

HWY_INLINE int64_t bound(int64_t position, int64_t count) {
  return std::clamp<int64_t>(position < 0 ? position + count : position, 0, count);
}

void pool_bags(const Lookup& lookup, int64_t first, int64_t last, float* out) {
  // Rows are scattered over far more than the caches hold, so several are fetched at once.
  constexpr int64_t ahead = 12;
  constexpr int64_t line_floats = 16;
  const Lookup p = lookup;
  const bool is_max = p.mode == BagMode::max;
  int64_t fetched = 0;
  for (int64_t bag = first; bag < last; ++bag, out += p.width) {
    const int64_t start = p.starts != nullptr ? bound(p.starts[bag], p.id_count) : bag * p.length;
    const int64_t end = p.starts != nullptr ? bound(p.ends[bag], p.id_count) : start + p.length;
    std::fill_n(out, p.width, is_max && start < end ? -INFINITY : 0);
    for (int64_t i = start; i < end; ++i) {
      for (fetched = std::max(fetched, i); fetched < std::min(i + ahead, p.id_count); ++fetched) {
        const float* next = row_of(p, fetched);
        for (int64_t c = 0; next != nullptr && c < p.width; c += line_floats) prefetch<2>(next + c);
      }
      const float* row = row_of(p, i);
      const Vec weight = splat(p.weights != nullptr ? p.weights[i] : 1);
      for (int64_t c = 0; row != nullptr && c < p.width; c += lanes) {
        const Vec term = load(row + c, p.width - c) * weight;
        const Vec total = load(out + c, p.width - c);
        store(is_max ? larger(total, term) : total + term, out + c, p.width - c);
      }
    }
    for (int64_t c = 0; p.mode == BagMode::mean && start < end && c < p.width; c += lanes) {
      const Vec count = splat(static_cast<float>(end - start));
      store(load(out + c, p.width - c) / count, out + c, p.width - c);
    }
  }
}

}  // namespace
}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {

HWY_EXPORT(pool_bags);

void look_up(const Lookup& lookup, int64_t first, int64_t last, float* out, Workers& workers) {
  if (first == last) return;
  const double ids = lookup.starts != nullptr
                         ? static_cast<double>(lookup.id_count) / static_cast<double>(last - first)
                         : static_cast<double>(lookup.length);
  const double ns = (1 + ids) * (5 + static_cast<double>(lookup.width) * 0.2);
  workers.for_ranges(last - first, ns, [&](int64_t from, int64_t to, Scratch&) {
    HWY_DYNAMIC_DISPATCH(pool_bags)(lookup, first + from, first + to, out + from * lookup.width);
  });
}

}  // namespace troupe
#endif
