#include "cpu/simd/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {
namespace {

// Winograd's method multiplies polynomials at the points 0, p, -p, q, -q and infinity. With these
// two its rounding error is a few times smaller than with the usual 1 and 2.
constexpr float p = 0.625F, q = 1.5F, pp = p * p, qq = q * q;
// One over the product of each point's distances from the others.
constexpr float at_0 = 1 / (pp * qq), at_p = 1 / (2 * pp * (pp - qq)),
                at_q = 1 / (2 * qq * (qq - pp));

/// x * factor + y
HWY_INLINE V add_scaled(V y, float factor, V x) { return hn::MulAdd(x, splat(factor), y); }
HWY_INLINE V scaled(float factor, V x) { return hn::Mul(x, splat(factor)); }

/// Applies the transform along one line.
template <Transform kind, class Load, class Store>
HWY_INLINE void transform_line(const Load& x, const Store& y) {
  const auto at_both = [&](int index, V even, float point, V odd) HWY_ATTR {
    y(index, add_scaled(even, point, odd));
    y(index + 1, add_scaled(even, -point, odd));
  };
  const V x0 = x(0), x1 = x(1), x2 = x(2);
  if constexpr (kind == Transform::input) {
    const V x3 = x(3), x4 = x(4);
    y(0, add_scaled(add_scaled(x4, -pp - qq, x2), pp * qq, x0));
    at_both(1, add_scaled(x4, -qq, x2), p, add_scaled(x3, -qq, x1));
    at_both(3, add_scaled(x4, -pp, x2), q, add_scaled(x3, -pp, x1));
    y(5, add_scaled(add_scaled(x(5), -pp - qq, x3), pp * qq, x1));
  } else if constexpr (kind == Transform::weights) {
    y(0, scaled(at_0, x0));
    at_both(1, scaled(at_p, add_scaled(x0, pp, x2)), at_p * p, x1);
    at_both(3, scaled(at_q, add_scaled(x0, qq, x2)), at_q * q, x1);
    y(5, x2);
  } else if constexpr (kind == Transform::output_gradient) {
    const V x3 = x(3);
    y(0, x0);
    at_both(1, add_scaled(x0, pp, x2), p, add_scaled(x1, pp, x3));
    at_both(3, add_scaled(x0, qq, x2), q, add_scaled(x1, qq, x3));
    y(5, x3);
  } else {
    const V x3 = x(3), x4 = x(4);
    const V even_p = hn::Add(x1, x2), odd_p = hn::Sub(x1, x2);
    const V even_q = hn::Add(x3, x4), odd_q = hn::Sub(x3, x4);
    if constexpr (kind == Transform::output) {
      y(0, hn::Add(hn::Add(even_p, even_q), x0));
      y(1, add_scaled(scaled(p, odd_p), q, odd_q));
      y(2, add_scaled(scaled(pp, even_p), qq, even_q));
      y(3, add_scaled(add_scaled(x(5), pp * p, odd_p), qq * q, odd_q));
    } else {
      y(0, add_scaled(add_scaled(scaled(at_0, x0), at_p, even_p), at_q, even_q));
      y(1, add_scaled(scaled(at_p * p, odd_p), at_q * q, odd_q));
      y(2, add_scaled(add_scaled(x(5), at_p * pp, even_p), at_q * qq, even_q));
    }
  }
}

/// Applies the transform down the columns, and then along the rows.
template <Transform kind, int from, int to>
HWY_NOINLINE void transform_patch(Patch<const float> x, Patch<float> y, int64_t channels) {
  constexpr int64_t width = hn::MaxLanes(d);
  HWY_ALIGN std::array<float, width * to * from> half;
  for_each_vector(channels, [&](auto part) HWY_ATTR {
    for (int64_t column = 0; column < from; ++column) {
      const unsigned rows = x.columns >> column & 1 ? x.rows : 0;
      const float* const line = x.data + column * x.column_stride;
      transform_line<kind>(
          [&](int64_t row) HWY_ATTR {
            return rows >> row & 1 ? part.load(line + row * x.row_stride) : hn::Zero(d);
          },
          [&](int64_t row, V v)
              HWY_ATTR { hn::Store(v, d, &half[(row * from + column) * width]); });
    }
    for (int64_t row = 0; row < to && y.rows >> row & 1; ++row) {
      float* const line = y.data + row * y.row_stride;
      transform_line<kind>(
          [&](int64_t column)
              HWY_ATTR { return hn::Load(d, &half[(row * from + column) * width]); },
          [&](int64_t column, V v) HWY_ATTR {
            if (kind != Transform::output || y.columns >> column & 1)
              part.store(v, line + column * y.column_stride);
          });
    }
  });
}

}  // namespace

void transform(Transform kind, Patch<const float> x, Patch<float> y, int64_t channels) {
  using enum Transform;
  switch (kind) {
    case input: return transform_patch<input, 6, 6>(x, y, channels);
    case weights: return transform_patch<weights, 3, 6>(x, y, channels);
    case output: return transform_patch<output, 6, 4>(x, y, channels);
    case output_gradient: return transform_patch<output_gradient, 4, 6>(x, y, channels);
    case weight_gradient: return transform_patch<weight_gradient, 6, 3>(x, y, channels);
  }
}

void sum_products(std::span<const OffsetPair> pairs, const float* a, const float* b,
                  int64_t channels, float* y, bool accumulates) {
  const auto start = [&](auto part) HWY_ATTR { return accumulates ? part.load(y) : hn::Zero(d); };
  const auto add = [&](auto part, OffsetPair pair, V sum) HWY_ATTR {
    return hn::MulAdd(part.load(a + pair.a), part.load(b + pair.b), sum);
  };
  int64_t at = 0;
  for (; at + 4 * lanes() <= channels; at += 4 * lanes()) {
    const Whole p0 = {at}, p1 = {at + lanes()}, p2 = {at + 2 * lanes()}, p3 = {at + 3 * lanes()};
    V s0 = start(p0), s1 = start(p1), s2 = start(p2), s3 = start(p3);
    for (const OffsetPair pair : pairs)
      s0 = add(p0, pair, s0), s1 = add(p1, pair, s1), s2 = add(p2, pair, s2),
      s3 = add(p3, pair, s3);
    p0.store(s0, y), p1.store(s1, y), p2.store(s2, y), p3.store(s3, y);
  }
  for_each_vector(
      channels,
      [&](auto part) HWY_ATTR {
        V even = start(part), odd = hn::Zero(d);
        size_t i = 0;
        for (; i + 1 < pairs.size(); i += 2)
          even = add(part, pairs[i], even), odd = add(part, pairs[i + 1], odd);
        part.store(hn::Add(i < pairs.size() ? add(part, pairs[i], even) : even, odd), y);
      },
      at);
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(transform);
void transform(Transform kind, Patch<const float> x, Patch<float> y, int64_t channels) {
  HWY_DYNAMIC_DISPATCH(transform)(kind, x, y, channels);
}

HWY_EXPORT(sum_products);
void sum_products(std::span<const OffsetPair> pairs, const float* a, const float* b,
                  int64_t channels, float* y, bool accumulates) {
  HWY_DYNAMIC_DISPATCH(sum_products)(pairs, a, b, channels, y, accumulates);
}

}  // namespace taut::cpu::simd
#endif
