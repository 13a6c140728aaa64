#include <algorithm>

#include "cpu/simd/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/movement.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {

void fill(float* y, int64_t count, float value) {
  for_each_vector(count, [=](auto part) HWY_ATTR { part.store(splat(value), y); });
}

void add_to(float* y, const float* x, int64_t count) {
  for_each_vector(count,
                  [=](auto part) HWY_ATTR { part.store(hn::Add(part.load(y), part.load(x)), y); });
}

#if HWY_TARGET == HWY_SCALAR
constexpr int64_t block = 1;

HWY_INLINE void transpose_block(const float* x, int64_t, float* y, int64_t) { *y = *x; }
#else
constexpr int64_t block = 4;

HWY_INLINE void transpose_block(const float* x, int64_t x_stride, float* y, int64_t y_stride) {
  const hn::FixedTag<float, block> four;
  const auto r0 = hn::LoadU(four, x), r1 = hn::LoadU(four, x + x_stride);
  const auto r2 = hn::LoadU(four, x + 2 * x_stride), r3 = hn::LoadU(four, x + 3 * x_stride);
  const auto low02 = hn::InterleaveLower(four, r0, r2), high02 = hn::InterleaveUpper(four, r0, r2);
  const auto low13 = hn::InterleaveLower(four, r1, r3), high13 = hn::InterleaveUpper(four, r1, r3);
  hn::StoreU(hn::InterleaveLower(four, low02, low13), four, y);
  hn::StoreU(hn::InterleaveUpper(four, low02, low13), four, y + y_stride);
  hn::StoreU(hn::InterleaveLower(four, high02, high13), four, y + 2 * y_stride);
  hn::StoreU(hn::InterleaveUpper(four, high02, high13), four, y + 3 * y_stride);
}
#endif

void transpose(const float* x, int64_t x_stride, float* y, int64_t y_stride, int64_t rows,
               int64_t columns) {
  const int64_t block_rows = rows / block * block, block_columns = columns / block * block;
  for (int64_t column = 0; column < block_columns; column += block) {
    for (int64_t row = 0; row < block_rows; row += block) {
      transpose_block(x + column * x_stride + row, x_stride, y + row * y_stride + column, y_stride);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < block_rows ? block_columns : 0; column < columns; ++column) {
      y[row * y_stride + column] = x[column * x_stride + row];
    }
  }
}

template <class Part>
HWY_INLINE V largest_in(PoolWindow window, const float* x, Part part) {
  V largest = splat(-INFINITY);
  for (const int64_t offset : window.offsets) largest = max_of(largest, part.load(x + offset));
  return largest;
}

void max_pool(PoolWindow window, const float* x, float* y) {
  for_each_vector(window.channels,
                  [=](auto part) HWY_ATTR { part.store(largest_in(window, x, part), y); });
}

void sum_pool(PoolWindow window, const float* x, float* y) {
  for_each_vector(window.channels, [=](auto part) HWY_ATTR {
    V sum = splat(0);
    for (const int64_t offset : window.offsets) sum = hn::Add(sum, part.load(x + offset));
    part.store(sum, y);
  });
}

void max_pool_gradient(PoolWindow window, const float* x, const float* dy, float* dx) {
  for_each_vector(window.channels, [=](auto part) HWY_ATTR {
    const V largest = largest_in(window, x, part);
    V unclaimed = part.load(dy);
    for (const int64_t offset : window.offsets) {
      const V candidate = part.load(x + offset);
      const auto wins = hn::Or(hn::Eq(candidate, largest), hn::IsNaN(candidate));
      part.store(hn::Add(part.load(dx + offset), hn::IfThenElseZero(wins, unclaimed)), dx + offset);
      unclaimed = hn::IfThenZeroElse(wins, unclaimed);
    }
  });
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(fill);
void fill(float* y, int64_t count, float value) { HWY_DYNAMIC_DISPATCH(fill)(y, count, value); }

HWY_EXPORT(add_to);
void add_to(float* y, const float* x, int64_t count) { HWY_DYNAMIC_DISPATCH(add_to)(y, x, count); }

HWY_EXPORT(transpose);
void transpose(const float* x, int64_t x_stride, float* y, int64_t y_stride, int64_t rows,
               int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose)(x, x_stride, y, y_stride, rows, columns);
}

HWY_EXPORT(max_pool);
void max_pool(PoolWindow window, const float* x, float* y) {
  HWY_DYNAMIC_DISPATCH(max_pool)(window, x, y);
}

HWY_EXPORT(sum_pool);
void sum_pool(PoolWindow window, const float* x, float* y) {
  HWY_DYNAMIC_DISPATCH(sum_pool)(window, x, y);
}

HWY_EXPORT(max_pool_gradient);
void max_pool_gradient(PoolWindow window, const float* x, const float* dy, float* dx) {
  HWY_DYNAMIC_DISPATCH(max_pool_gradient)(window, x, dy, dx);
}

}  // namespace taut::cpu::simd
#endif
