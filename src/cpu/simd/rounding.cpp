// Rounding uses integer arithmetic, since Highway's own conversions truncate on some targets.

#include <algorithm>

#include "cpu/simd/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/rounding.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<D> ints;
inline constexpr hn::Rebind<uint16_t, D> halves;
using Bits = hn::Vec<hn::RebindToSigned<D>>;

constexpr int32_t infinity = 0x7F800000;
/// The difference between the exponent biases of f32 and f16, shifted to the exponent's bits.
constexpr int32_t exponent_gap = (127 - 15) << 23;

HWY_INLINE Bits bits(int32_t value) { return hn::Set(ints, value); }

/// Drops the lowest bits, to the nearest and with ties to even.
template <int count>
HWY_INLINE Bits drop(Bits x) {
  const Bits is_odd = hn::And(hn::ShiftRight<count>(x), bits(1));
  return hn::ShiftRight<count>(hn::Add(hn::Add(x, is_odd), bits((1 << (count - 1)) - 1)));
}

HWY_INLINE Bits round_magnitude_to_f16(Bits x) {
  const Bits normal = hn::Min(drop<13>(hn::Sub(x, bits(exponent_gap))), bits(0x7C00));
  // The last bit of 0.5 is worth as much as that of a subnormal f16, so the addition rounds.
  const Bits subnormal =
      hn::Sub(hn::BitCast(ints, hn::Add(hn::BitCast(d, x), splat(0.5F))), bits(0x3F000000));
  return hn::IfThenElse(hn::Lt(x, bits(exponent_gap + (1 << 23))), subnormal, normal);
}

HWY_INLINE Bits round_vector(DType narrow, V x) {
  const Bits all = hn::BitCast(ints, x), magnitude = hn::And(all, bits(INT32_MAX));
  const Bits finite = hn::Min(magnitude, bits(infinity));
  const Bits rounded = narrow == DType::bf16 ? drop<16>(finite) : round_magnitude_to_f16(finite);
  return hn::Or(hn::IfThenElse(hn::Gt(magnitude, finite), bits(0x7FFF), rounded),
                hn::And(hn::ShiftRight<16>(all), bits(0x8000)));
}

HWY_INLINE V widen_vector(DType narrow, Bits x) {
  if (narrow == DType::bf16) return hn::BitCast(d, hn::ShiftLeft<16>(x));
  const Bits magnitude = hn::And(x, bits(0x7FFF));
  const Bits gap =
      hn::IfThenElse(hn::Lt(magnitude, bits(0x7C00)), bits(exponent_gap), bits(2 * exponent_gap));
  const V subnormal = hn::Mul(hn::ConvertTo(d, magnitude), splat(0x1p-24F));
  const Bits wide = hn::IfThenElse(hn::Lt(magnitude, bits(0x400)), hn::BitCast(ints, subnormal),
                                   hn::Add(hn::ShiftLeft<13>(magnitude), gap));
  return hn::BitCast(d, hn::Or(wide, hn::ShiftLeft<16>(hn::And(x, bits(0x8000)))));
}

/// Calls convert(from, to) for each whole vector, and for a copy of what is left.
template <class From, class To, class Convert>
HWY_INLINE void convert_all(const From* x, int64_t count, To* y, const Convert& convert) {
  int64_t i = 0;
  for (; i + lanes() <= count; i += lanes()) convert(x + i, y + i);
  std::array<From, hn::MaxLanes(d)> from = {};
  std::array<To, hn::MaxLanes(d)> to;
  std::copy(x + i, x + count, from.begin());
  convert(from.data(), to.data());
  std::copy_n(to.begin(), count - i, y + i);
}

void round_to(DType narrow, const float* x, int64_t count, uint16_t* y) {
  convert_all(x, count, y, [=](const float* from, uint16_t* to) HWY_ATTR {
    hn::StoreU(hn::DemoteTo(halves, round_vector(narrow, hn::LoadU(d, from))), halves, to);
  });
}

void widen(DType narrow, const uint16_t* x, int64_t count, float* y) {
  convert_all(x, count, y, [=](const uint16_t* from, float* to) HWY_ATTR {
    hn::StoreU(widen_vector(narrow, hn::PromoteTo(ints, hn::LoadU(halves, from))), d, to);
  });
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(round_to);
void round_to(DType narrow, const float* x, int64_t count, uint16_t* y) {
  HWY_DYNAMIC_DISPATCH(round_to)(narrow, x, count, y);
}

HWY_EXPORT(widen);
void widen(DType narrow, const uint16_t* x, int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(widen)(narrow, x, count, y);
}

}  // namespace taut::cpu::simd
#endif
