#include "graph/kernels/reduce.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "graph/kernels/wide.hpp"
#include "memory/check.hpp"

namespace troupe {
namespace {

template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

template <class T>
void write(const T* values, int64_t n, const Tensor& out, int64_t at) {
  convert(dtype_of<T>, values, out.dtype(),
          out.data() + static_cast<size_t>(at) * size_of(out.dtype()), static_cast<size_t>(n));
}

/// Folds a contiguous run in eight chains, which the compiler can vectorise.
template <class T, class Fold>
Total<T> fold_run(const T* x, int64_t length, Total<T> start, const Fold& fold) {
  std::array<Total<T>, 8> chains;
  chains.fill(start);
  int64_t i = 0;
  for (; i + 8 <= length; i += 8) {
    for (int64_t j = 0; j < 8; ++j) chains.data()[j] = fold(chains.data()[j], x[i + j]);
  }
  for (; i < length; ++i) start = fold(start, x[i]);
  for (const auto chain : chains) start = fold(start, chain);
  return start;
}

template <class T, class Fold>
void fold_axis(const T* in, AroundAxis axis, const Tensor& out, Workers& workers, Total<T> start,
               int64_t divisor, const Fold& fold) {
  const double ns = 2 + static_cast<double>(axis.length) * 0.5;
  workers.for_ranges(axis.outer * axis.inner, ns, [&](int64_t first, int64_t last, Scratch&) {
    std::array<Total<T>, 256> block;
    Total<T>* totals = block.data();
    for (int64_t n = 0; first < last; first += n) {
      n = std::min(last - first, std::ssize(block));
      if (axis.inner == 1) {
        for (int64_t j = 0; j < n; ++j) {
          totals[j] = fold_run(in + (first + j) * axis.length, axis.length, start, fold);
        }
      } else {
        const int64_t column = first % axis.inner;
        n = std::min(n, axis.inner - column);
        std::fill_n(totals, n, start);
        for (int64_t i = 0; i < axis.length; ++i) {
          const T* x = in + (first - column) * axis.length + i * axis.inner + column;
          for (int64_t j = 0; j < n; ++j) totals[j] = fold(totals[j], x[j]);
        }
      }
      if (divisor > 1 || (divisor == 0 && std::is_floating_point_v<T>)) {
        for (int64_t j = 0; j < n; ++j) totals[j] /= static_cast<Total<T>>(divisor);
      }
      write(totals, n, out, first);
    }
  });
}

/// The identity of max or min: an infinity, or an end of the range of the integer type `dtype`.
template <class T>
T extreme(DType dtype, bool lowest) {
  if constexpr (std::is_floating_point_v<T>) {
    return lowest ? -INFINITY : INFINITY;
  } else {
    if (dtype == DType::boolean) return lowest ? 0 : 1;
    const uint64_t top = UINT64_MAX >> (64 - 8 * size_of(dtype) + (is_unsigned(dtype) ? 0 : 1));
    return static_cast<T>(!lowest ? top : (is_unsigned(dtype) ? 0 : ~top));
  }
}

}  // namespace

void reduce(Reduction reduction, const Tensor& in, AroundAxis axis, const Tensor& out,
            Workers& workers, Allocator& memory) {
  if (in.dtype() == DType::float32 && reduction != Reduction::product) {
    return reduce_floats(reduction, in.data<float>(), axis, out.data<float>(), workers);
  }
  with_elements(in, memory, [&]<class T>(const T* x) {
    using W = Total<T>;
    const auto run = [&](W start, const auto& fold) {
      fold_axis(x, axis, out, workers, start, reduction == Reduction::mean ? axis.length : 1, fold);
    };
    switch (reduction) {
      case Reduction::product:
        return run(1, [](W a, W b) { return wrapping(a, b, std::multiplies{}); });
      case Reduction::max:
        return run(extreme<W>(in.dtype(), true),
                   [](W a, W b) { return b > a || is_nan(b) ? b : a; });
      case Reduction::min:
        return run(extreme<W>(in.dtype(), false),
                   [](W a, W b) { return b < a || is_nan(b) ? b : a; });
      default: return run(0, [](W a, W b) { return wrapping(a, b, std::plus{}); });
    }
  });
}

void arg_extreme(bool largest, bool last, const Tensor& in, AroundAxis axis, const Tensor& out,
                 Workers& workers, Allocator& memory) {
  if (in.dtype() == DType::float32 && axis.inner == 1 && !last) {
    const double ns = 10 + static_cast<double>(axis.length) * 0.15;
    return workers.for_ranges(axis.outer, ns, [&](int64_t from, int64_t to, Scratch&) {
      for (int64_t row = from; row < to; ++row) {
        out.data<int64_t>()[row] =
            first_extreme(largest, in.data<float>() + row * axis.length, axis.length);
      }
    });
  }
  with_elements(in, memory, [&]<class T>(const T* elements) {
    const auto beats = [&](T a, T b) {
      return (largest ? a > b : a < b) || (is_nan(a) && !is_nan(b));
    };
    // Neighbouring lines are searched together, so that memory is read in order.
    constexpr int64_t band = 256;
    const int64_t bands = ceil_div(axis.inner, band);
    const auto ns = static_cast<double>(axis.length * std::min(band, axis.inner));
    workers.for_ranges(axis.outer * bands, ns, [&](int64_t from, int64_t to, Scratch&) {
      std::array<T, band> best;
      for (int64_t item = from; item < to; ++item) {
        const int64_t first = item % bands * band;
        const auto n = static_cast<size_t>(std::min(band, axis.inner - first));
        const T* x = elements + item / bands * axis.length * axis.inner + first;
        int64_t* const positions = out.data<int64_t>() + item / bands * axis.inner + first;
        std::copy_n(x, n, best.begin());
        std::fill_n(positions, n, 0);
        for (int64_t i = 1; i < axis.length; ++i) {
          x += axis.inner;
          for (size_t j = 0; j < n; ++j) {
            if (largest ? x[j] < best[j] : x[j] > best[j]) [[likely]]
              continue;
            if (last ? beats(best[j], x[j]) : !beats(x[j], best[j])) continue;
            best[j] = x[j];
            positions[j] = i;
          }
        }
      }
    });
  });
}

void cumulative_sum(bool exclusive, bool reverse, const Tensor& in, AroundAxis axis,
                    const Tensor& out, Allocator& memory) {
  with_elements(in, memory, [&]<class T>(const T* x) {
    const Tensor result = room_as(out, dtype_of<T>, memory);
    const int64_t step = reverse ? -axis.inner : axis.inner;
    for (int64_t slab = 0; slab < axis.outer; ++slab) {
      const int64_t start = (slab * axis.length + (reverse ? axis.length - 1 : 0)) * axis.inner;
      T* sums = result.data<T>() + start;
      for (int64_t j = 0; j < axis.inner; ++j) sums[j] = exclusive ? 0 : x[start + j];
      T sum = *sums;
      for (int64_t i = 1; i < axis.length; ++i) {
        const T* next = x + start + (exclusive ? i - 1 : i) * step;
        sums += step;
        if (axis.inner == 1) {
          *sums = sum = wrapping(sum, *next, std::plus{});
          continue;
        }
        for (int64_t j = 0; j < axis.inner; ++j)
          sums[j] = wrapping(sums[j - step], next[j], std::plus{});
      }
    }
    convert(result, out);
  });
}

}  // namespace troupe
