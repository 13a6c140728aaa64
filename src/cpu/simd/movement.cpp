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

#if HWY_TARGET != HWY_SCALAR
/// Four elements from each of x, x + stride, ...
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_fours(Tag tag, const float* x, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, x);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_fours(half, x + hn::MaxLanes(half) / 4 * stride, stride),
                       load_fours(half, x, stride));
  }
}

/// In blocks of four rows by one vector, of which the last overlap those before them.
template <class Tag>
HWY_INLINE void transpose_blocks(Tag tag, const float* x, int64_t x_stride, float* y,
                                 int64_t y_stride, int64_t rows, int64_t columns) {
  constexpr int64_t width = hn::MaxLanes(Tag());
  for (int64_t across = 0; across < columns; across += width) {
    const int64_t column = std::min(across, columns - width);
    for (int64_t down = 0; down < rows; down += 4) {
      const int64_t row = std::min(down, rows - 4);
      const auto load = [&](int64_t i) HWY_ATTR {
        return load_fours(tag, x + (column + i) * x_stride + row, 4 * x_stride);
      };
      const auto r0 = load(0), r1 = load(1), r2 = load(2), r3 = load(3);
      const auto low02 = hn::InterleaveLower(tag, r0, r2),
                 high02 = hn::InterleaveUpper(tag, r0, r2);
      const auto low13 = hn::InterleaveLower(tag, r1, r3),
                 high13 = hn::InterleaveUpper(tag, r1, r3);
      float* const to = y + row * y_stride + column;
      hn::StoreU(hn::InterleaveLower(tag, low02, low13), tag, to);
      hn::StoreU(hn::InterleaveUpper(tag, low02, low13), tag, to + y_stride);
      hn::StoreU(hn::InterleaveLower(tag, high02, high13), tag, to + 2 * y_stride);
      hn::StoreU(hn::InterleaveUpper(tag, high02, high13), tag, to + 3 * y_stride);
    }
  }
}
#endif

void transpose(const float* x, int64_t x_stride, float* y, int64_t y_stride, int64_t rows,
               int64_t columns) {
#if HWY_TARGET != HWY_SCALAR
#if HWY_ARCH_X86
  if (rows >= 4 && columns >= lanes())
    return transpose_blocks(d, x, x_stride, y, y_stride, rows, columns);
#endif
  if (rows >= 4 && columns >= 4)
    return transpose_blocks(hn::FixedTag<float, 4>(), x, x_stride, y, y_stride, rows, columns);
#endif
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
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
