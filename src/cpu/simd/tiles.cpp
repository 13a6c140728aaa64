#include "cpu/simd/tiles.hpp"

#include <algorithm>

#include "cpu/simd/prefetcher.hpp"
#include "cpu/simd/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/tiles.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr bool has_32_registers = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3;

#define TAUT_INLINED HWY_ATTR __attribute__((always_inline))

/// Keeps `rows` by `vectors` sums in registers. They have names because scalable vectors cannot be
/// put in an array.
template <int rows, int vectors, class Part>
HWY_INLINE void multiply_block(int64_t depth, Source a, Source b, Target c, bool accumulates,
                               Part part, Prefetcher& prefetcher) {
  const V zero = hn::Zero(d);
  V a0 = zero, a1 = zero, a2 = zero, a3 = zero, b0 = zero, b1 = zero, b2 = zero, b3 = zero;
  V c0 = zero, c1 = zero, c2 = zero, c3 = zero, d0 = zero, d1 = zero, d2 = zero, d3 = zero;
  V e0 = zero, e1 = zero, e2 = zero, e3 = zero, f0 = zero, f1 = zero, f2 = zero, f3 = zero;
  V g0 = zero, g1 = zero, g2 = zero, g3 = zero, h0 = zero, h1 = zero, h2 = zero, h3 = zero;
  const auto for_each_row = [&](const auto& visit) TAUT_INLINED {
    visit(0, a0, a1, a2, a3);
    if (rows > 1) visit(1, b0, b1, b2, b3);
    if (rows > 2) visit(2, c0, c1, c2, c3);
    if (rows > 3) visit(3, d0, d1, d2, d3);
    if (rows > 4) visit(4, e0, e1, e2, e3);
    if (rows > 5) visit(5, f0, f1, f2, f3);
    if (rows > 6) visit(6, g0, g1, g2, g3);
    if (rows > 7) visit(7, h0, h1, h2, h3);
  };
  const auto load = [&](const float* row, int i)
                        TAUT_INLINED { return i < vectors ? part.load(row + i * lanes()) : zero; };
  prefetcher.fetch();
  for (int i = 0; i < rows * vectors; ++i)
    __builtin_prefetch(c.row(i / vectors) + part.at + i % vectors * lanes(), 1);
  for (; depth > 0; --depth, a.data += a.column_stride, b.data += b.row_stride) {
    const V y0 = load(b.data, 0), y1 = load(b.data, 1), y2 = load(b.data, 2), y3 = load(b.data, 3);
    for_each_row([&](int row, V& s0, V& s1, V& s2, V& s3) TAUT_INLINED {
      const V x = splat(*a.row(row));
      s0 = hn::MulAdd(x, y0, s0);
      if (vectors > 1) s1 = hn::MulAdd(x, y1, s1);
      if (vectors > 2) s2 = hn::MulAdd(x, y2, s2);
      if (vectors > 3) s3 = hn::MulAdd(x, y3, s3);
    });
  }
  const auto store = [&](V sum, float* row, int i) TAUT_INLINED {
    if (i < vectors) part.store(accumulates ? hn::Add(sum, load(row, i)) : sum, row + i * lanes());
  };
  for_each_row([&](int row, V& s0, V& s1, V& s2, V& s3) TAUT_INLINED {
    store(s0, c.row(row), 0);
    store(s1, c.row(row), 1);
    store(s2, c.row(row), 2);
    store(s3, c.row(row), 3);
  });
}

#undef TAUT_INLINED

template <int vectors, class Part>
HWY_NOINLINE void multiply_strip(int64_t rows, int64_t depth, Source a, Source b, Target c,
                                 bool accumulates, Part part, Prefetcher& prefetcher) {
  int64_t row = 0;
  for (; row + 6 <= rows && row + 8 != rows; row += 6)
    multiply_block<6, vectors>(depth, a.from(row), b, c.from(row), accumulates, part, prefetcher);
  if constexpr (has_32_registers && vectors == 4) {
    // Two blocks of four rows would read b twice, and wait for the second-level cache.
    if (row + 8 == rows) {
      for (const int64_t at : {part.at, part.at + 2 * lanes()})
        multiply_block<8, 2>(depth, a.from(row), b, c.from(row), accumulates, Whole{at},
                             prefetcher);
      return;
    }
  }
  for (; row + 4 <= rows; row += 4)
    multiply_block<4, vectors>(depth, a.from(row), b, c.from(row), accumulates, part, prefetcher);
  for (; row + 2 <= rows; row += 2)
    multiply_block<2, vectors>(depth, a.from(row), b, c.from(row), accumulates, part, prefetcher);
  if (row < rows)
    multiply_block<1, vectors>(depth, a.from(row), b, c.from(row), accumulates, part, prefetcher);
}

}  // namespace

int64_t strip_columns() { return std::max<int64_t>((has_32_registers ? 4 : 2) * lanes(), 16); }

void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
              const PrefetchList& ahead) {
  // A strip of b should stay in the cache while the rows of a go by. A few rows take only as long
  // as fetching the next strip, and the two overlap only if that comes in small bursts.
  const int64_t most_depth = sizes.rows <= 24 && ahead[0].bytes >= 1 << 14 ? 16 : 256;
  Prefetcher prefetcher(ahead, sizes, {6, (has_32_registers ? 4 : 2) * lanes(), most_depth});
  for (int64_t first = 0; first < sizes.depth; first += most_depth, accumulates = true) {
    const int64_t depth = std::min(most_depth, sizes.depth - first);
    const Source left = a.from(0, first), right = b.from(first);
    int64_t at = 0;
    if constexpr (has_32_registers) {
      for (; at + 4 * lanes() <= sizes.columns; at += 4 * lanes())
        multiply_strip<4>(sizes.rows, depth, left, right, c, accumulates, Whole{at}, prefetcher);
    }
    for (; at + 2 * lanes() <= sizes.columns; at += 2 * lanes())
      multiply_strip<2>(sizes.rows, depth, left, right, c, accumulates, Whole{at}, prefetcher);
    for_each_vector(
        sizes.columns,
        [&](auto part) HWY_ATTR {
          multiply_strip<1>(sizes.rows, depth, left, right, c, accumulates, part, prefetcher);
        },
        at);
  }
}

void pack(Source x, int64_t rows, int64_t columns, Target y, float factor) {
  if (x.column_stride == 0) {
    for (int64_t row = 0; row < rows; ++row) simd::fill(y.row(row), columns, *x.row(row) * factor);
    return;
  }
  if (x.column_stride != 1) {
    if (x.row_stride == 1) {
      simd::transpose(x.data, x.column_stride, y.data, y.row_stride, rows, columns);
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t i = 0; i < columns; ++i) y.row(row)[i] = *x.from(row, i).data;
      }
    }
    if (factor == 1) return;
    x = y;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [from = x.row(row), to = y.row(row), factor](auto part) HWY_ATTR {
      part.store(hn::Mul(part.load(from), splat(factor)), to);
    });
  }
}

void fill_rows(Target y, int64_t rows, int64_t columns, float value) {
  for (int64_t row = 0; row < rows; ++row)
    for_each_vector(columns,
                    [to = y.row(row), value](auto part) HWY_ATTR { part.store(splat(value), to); });
}

void exponentiate_columns(float* x, int64_t rows, int64_t columns, float* largest, float* sums) {
  for_each_vector(columns, [=](auto part) HWY_ATTR {
    const V before = part.load(largest);
    V now = before, sum = hn::Zero(d);
    for (int64_t row = 0; row < rows; ++row) now = hn::Max(part.load(x + row * columns), now);
    for (int64_t row = 0; row < rows; ++row) {
      const V weight = exp_of(hn::Sub(part.load(x + row * columns), now));
      part.store(weight, x + row * columns);
      sum = hn::Add(sum, weight);
    }
    part.store(hn::MulAdd(part.load(sums), exp_of(hn::Sub(before, now)), sum), sums);
    part.store(now, largest);
  });
}

void rescale_columns(float* x, int64_t rows, int64_t columns, const float* weights,
                     const float* shifts, const float* largest) {
  for_each_vector(columns, [=](auto part) HWY_ATTR {
    const V weight = part.load(weights);
    const V factor = hn::Mul(weight, exp_of(hn::Sub(part.load(shifts), part.load(largest))));
    const auto is_zero = hn::Or(hn::Eq(weight, hn::Zero(d)), hn::Eq(factor, hn::Zero(d)));
    for (float* row = x; row < x + rows * columns; row += columns)
      part.store(hn::IfThenZeroElse(is_zero, hn::Mul(part.load(row), factor)), row);
  });
}

HWY_INLINE V with_bias(V x, V bias) {
  return hn::IfThenElse(hn::Eq(bias, splat(-INFINITY)), bias, hn::Add(x, bias));
}

void add_bias(float* x, const float* bias, int64_t count) {
  for_each_vector(
      count, [=](auto part) HWY_ATTR { part.store(with_bias(part.load(x), part.load(bias)), x); });
}

void add_bias_above(float* x, const float* bias, int64_t count, const float* mask, float bound) {
  for_each_vector(count, [=](auto part) HWY_ATTR {
    const V own = hn::IfThenZeroElse(hn::Le(part.load(mask), splat(bound)), part.load(bias));
    part.store(with_bias(part.load(x), own), x);
  });
}

int64_t count_leading_zeros(const float* x, int64_t count) {
  int64_t i = 0;
  while (i + lanes() <= count && hn::AllTrue(d, hn::Eq(Whole{i}.load(x), hn::Zero(d))))
    i += lanes();
  while (i < count && x[i] == 0) ++i;
  return i;
}

int64_t count_trailing_below(const float* x, int64_t count, float bound) {
  int64_t end = count;
  while (end >= lanes() && hn::AllTrue(d, hn::Le(Whole{end - lanes()}.load(x), splat(bound))))
    end -= lanes();
  while (end > 0 && x[end - 1] <= bound) --end;
  return count - end;
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(multiply);
void multiply(ProductSizes sizes, Source a, Source b, Target c, bool accumulates,
              const PrefetchList& ahead) {
  HWY_DYNAMIC_DISPATCH(multiply)(sizes, a, b, c, accumulates, ahead);
}

HWY_EXPORT(strip_columns);
int64_t strip_columns() { return HWY_DYNAMIC_DISPATCH(strip_columns)(); }

HWY_EXPORT(pack);
void pack(Source x, int64_t rows, int64_t columns, Target y, float factor) {
  HWY_DYNAMIC_DISPATCH(pack)(x, rows, columns, y, factor);
}

HWY_EXPORT(fill_rows);
void fill_rows(Target y, int64_t rows, int64_t columns, float value) {
  HWY_DYNAMIC_DISPATCH(fill_rows)(y, rows, columns, value);
}

HWY_EXPORT(exponentiate_columns);
void exponentiate_columns(float* x, int64_t rows, int64_t columns, float* largest, float* sums) {
  HWY_DYNAMIC_DISPATCH(exponentiate_columns)(x, rows, columns, largest, sums);
}

HWY_EXPORT(rescale_columns);
void rescale_columns(float* x, int64_t rows, int64_t columns, const float* weights,
                     const float* shifts, const float* largest) {
  HWY_DYNAMIC_DISPATCH(rescale_columns)(x, rows, columns, weights, shifts, largest);
}

HWY_EXPORT(add_bias);
void add_bias(float* x, const float* bias, int64_t count) {
  HWY_DYNAMIC_DISPATCH(add_bias)(x, bias, count);
}

HWY_EXPORT(add_bias_above);
void add_bias_above(float* x, const float* bias, int64_t count, const float* mask, float bound) {
  HWY_DYNAMIC_DISPATCH(add_bias_above)(x, bias, count, mask, bound);
}

HWY_EXPORT(count_leading_zeros);
int64_t count_leading_zeros(const float* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(count_leading_zeros)(x, count);
}

HWY_EXPORT(count_trailing_below);
int64_t count_trailing_below(const float* x, int64_t count, float bound) {
  return HWY_DYNAMIC_DISPATCH(count_trailing_below)(x, count, bound);
}

}  // namespace taut::cpu::simd
#endif
