// Vector maths and loops that the kernels share. Highway includes this once for each target.

#if defined(TAUT_CPU_SIMD_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TAUT_CPU_SIMD_VECTORS_INL
#undef TAUT_CPU_SIMD_VECTORS_INL
#else
#define TAUT_CPU_SIMD_VECTORS_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
inline constexpr D d;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(d)); }
HWY_INLINE V splat(float value) { return hn::Set(d, value); }
HWY_INLINE float total(V v) { return hn::GetLane(hn::SumOfLanes(d, v)); }

/// A whole vector of a row.
struct Whole {
  int64_t at;

  HWY_INLINE V load(const float* row) const { return hn::LoadU(d, row + at); }
  HWY_INLINE void store(V v, float* row) const { hn::StoreU(v, d, row + at); }
  static HWY_INLINE V keep(V v, V /*outside*/) { return v; }
};

/// The end of a row, which fills only part of a vector.
struct Rest {
  int64_t at;
  size_t count;

  HWY_INLINE V load(const float* row) const {
#if HWY_MEM_OPS_MIGHT_FAULT
    std::array<float, hn::MaxLanes(d)> copy = {};
    hn::SafeCopyN(count, d, row + at, copy.data());
    return hn::LoadU(d, copy.data());
#else
    return hn::MaskedLoad(hn::FirstN(d, count), d, row + at);
#endif
  }

  HWY_INLINE void store(V v, float* row) const {
#if HWY_MEM_OPS_MIGHT_FAULT
    std::array<float, hn::MaxLanes(d)> copy;
    hn::StoreU(v, d, copy.data());
    hn::SafeCopyN(count, d, copy.data(), row + at);
#else
    hn::BlendedStore(v, hn::FirstN(d, count), d, row + at);
#endif
  }

  /// Returns v, with `outside` in the lanes past the row's end.
  HWY_INLINE V keep(V v, V outside) const {
    return hn::IfThenElse(hn::FirstN(d, count), v, outside);
  }
};

/// Calls body(Whole) and at most once body(Rest), so that a loop is written once for both.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body, int64_t i = 0) {
  for (; i + lanes() <= count; i += lanes()) body(Whole{i});
  if (i < count) body(Rest{i, static_cast<size_t>(count - i)});
}

/// Combines term(part) over a row, lane by lane. Two chains hide the latency of `combine`.
template <class Term, class Combine>
HWY_INLINE V fold(int64_t count, float identity, const Term& term, const Combine& combine) {
  V even = splat(identity), odd = even;
  int64_t i = 0;
  for (; i + 2 * lanes() <= count; i += 2 * lanes()) {
    even = combine(even, term(Whole{i}));
    odd = combine(odd, term(Whole{i + lanes()}));
  }
  for_each_vector(
      count,
      [&](auto part) HWY_ATTR { even = combine(even, part.keep(term(part), splat(identity))); }, i);
  return combine(even, odd);
}

template <class Term>
HWY_INLINE float sum_over(int64_t count, const Term& term) {
  return total(fold(count, 0, term, [](V a, V b) HWY_ATTR { return hn::Add(a, b); }));
}

/// Returns the maximum. It may miss a NaN, but the exponentials that follow will not.
HWY_INLINE float largest_of(const float* x, int64_t count) {
  const V largest = fold(
      count, -INFINITY, [=](auto part) HWY_ATTR { return part.load(x); },
      [](V a, V b) HWY_ATTR { return hn::Max(a, b); });
  return hn::GetLane(hn::MaxOfLanes(d, largest));
}

// Highway's functions promise nothing for NaN or outside their ranges. These follow IEEE, because
// the gate must see a NaN that arose anywhere.

HWY_INLINE V unless_nan(V x, V y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }
HWY_INLINE V max_of(V a, V b) { return unless_nan(a, hn::IfThenElse(hn::Gt(a, b), a, b)); }
HWY_INLINE V min_of(V a, V b) { return unless_nan(a, hn::IfThenElse(hn::Lt(a, b), a, b)); }
HWY_INLINE V tanh_of(V x) { return unless_nan(x, hn::Tanh(d, x)); }

template <class... Lower>
HWY_INLINE V polynomial(V x, float highest, Lower... lower) {
  V y = splat(highest);
  ((y = hn::MulAdd(y, x, splat(lower))), ...);
  return y;
}

/// 2^n exp(r), with a minimax fit for |r| < ln(2) / 2. It takes about half the instructions of
/// Highway's, since it gives 0 for results below 2e-38.
HWY_INLINE V exp_of(V x) {
  const V bounded = hn::Min(hn::Max(x, splat(-87.6F)), splat(89));
  // Adding this rounds to an integer, and leaves the exponent of 2^(n - 1) in the lowest bits.
  const V shift = splat(0x1.8p23F + 126);
  const V shifted = hn::MulAdd(bounded, splat(1.44269504F), shift), n = hn::Sub(shifted, shift);
  const V r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), bounded));
  const V twice = polynomial(r, 2.7628934e-3F, 1.6737562e-2F, 8.3336785e-2F, 0.33333039F,
                             0.99999988F, 2.0F, 2.0F);
  const V half_power =
      hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted)));
  return unless_nan(x, hn::Mul(twice, half_power));
}

HWY_INLINE V expm1_of(V x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(1)), hn::Expm1(d, x),
                        hn::Sub(exp_of(x), splat(1)));
}

/// Returns y where x is positive and finite, and the IEEE logarithm of x elsewhere.
HWY_INLINE V as_logarithm(V x, V y) {
  y = hn::IfThenElse(hn::Lt(x, splat(INFINITY)), y, x);
  y = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-INFINITY), y);
  return hn::IfThenElse(hn::Lt(x, splat(0)), splat(NAN), y);
}
HWY_INLINE V log_of(V x) { return as_logarithm(x, hn::Log(d, x)); }
HWY_INLINE V log1p_of(V x) { return as_logarithm(hn::Add(x, splat(1)), hn::Log1p(d, x)); }

/// x P(x^2) / Q(x^2), a minimax fit on [0, 3.92] with a relative error under 3e-7 in f32. Beyond
/// that, erf rounds to 1.
HWY_INLINE V erf_of(V x) {
  const V square = hn::Mul(x, x);
  const V p = polynomial(square, 2.0500863e-6F, 2.8488343e-4F, 3.7656392e-3F, 5.2748792e-2F,
                         0.19040696F, 1.1283791F);
  const V q = polynomial(square, 3.809174e-5F, 1.1625413e-3F, 1.4969261e-2F, 0.114109315F,
                         0.5020765F, 1.0F);
  const V y = hn::Div(hn::Mul(x, p), q);
  const auto saturated = hn::Or(hn::Gt(square, splat(3.92F * 3.92F)), hn::Gt(hn::Abs(y), splat(1)));
  return hn::IfThenElse(saturated, hn::CopySignToAbs(splat(1), x), y);
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
