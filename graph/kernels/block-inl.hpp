// Helpers for kernels that work on a block of rows. It is included once for each instruction set.
#if defined(TROUPE_BLOCK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_BLOCK_INL
#undef TROUPE_BLOCK_INL
#else
#define TROUPE_BLOCK_INL
#endif

#include "graph/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {

/// Calls `step(r, v)` for each vector of a block, unrolled.
template <int64_t Rows, int64_t Vectors, class Step>
HWY_INLINE void for_block(const Step& step) {
#pragma GCC unroll 16
  for (int64_t r = 0; r < Rows; ++r) {
#pragma GCC unroll 24
    for (int64_t v = 0; v < Vectors; ++v) step(r, v);
  }
}

/// Calls `step(at, n)` for each vector of a row. `n` is a constant for all but the last.
template <class Step>
HWY_INLINE void for_vectors(int64_t columns, const Step& step) {
  int64_t at = 0;
#pragma GCC unroll 4
  for (; at + lanes <= columns; at += lanes) step(at, lanes);
  if (at < columns) step(at, columns - at);
}

/// Hides where a pointer came from. GCC would otherwise keep one for each row, and spill them.
template <class T>
HWY_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// Calls `step(r, v, at)` with the address of each vector of a block of a matrix.
template <int64_t Rows, int64_t Vectors, class T, class Step>
HWY_INLINE void for_addresses(T* row, int64_t stride, const Step& step) {
  for_block<Rows, Vectors>([&](int64_t r, int64_t v) HWY_ATTR {
    if (v == 0 && r != 0) row = opaque(row + stride);
    step(r, v, row + v * lanes);
  });
}

/// Copies `count` rows of `n` floats.
HWY_INLINE void copy_rows(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                          int64_t count, int64_t n) {
  for (int64_t row = 0; row < count; ++row, from += from_stride, to += to_stride) {
    if (n < lanes) {
      copy_part(from, to, n);
      continue;
    }
    // The last vector may overlap the one before.
    for (int64_t i = 0; i < n - lanes; i += lanes) store(load(from + i), to + i);
    store(load(from + n - lanes), to + n - lanes);
  }
}

/// sum += a b. Left to choose the instruction, GCC moves sums among registers and spills some.
HWY_INLINE void add_product(Vec& sum, Vec a, Vec b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// `clamp` for a whole block, without the work for a bound that is not set.
template <int64_t Rows, int64_t Vectors>
HWY_INLINE void clamp_block(const Finish& finish, Vec (&sums)[Rows][Vectors]) {
  if (finish.low != -INFINITY) {
    for_block<Rows, Vectors>(
        [&](auto r, auto v) HWY_ATTR { sums[r][v] = at_least(sums[r][v], splat(finish.low)); });
  }
  if (finish.high != INFINITY) {
    for_block<Rows, Vectors>(
        [&](auto r, auto v) HWY_ATTR { sums[r][v] = at_most(sums[r][v], splat(finish.high)); });
  }
}

}  // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
