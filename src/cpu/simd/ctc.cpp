#include "cpu/simd/ctc.hpp"

#include <numbers>

#include "ctc/scratch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/ctc.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {

using Doubles = hn::CappedTag<double, ctc::row_padding>;
using W = hn::Vec<Doubles>;
constexpr Doubles doubles;
constexpr hn::RebindToUnsigned<Doubles> words;

HWY_INLINE W wide(double value) { return hn::Set(doubles, value); }
HWY_INLINE W load(const double* from) { return hn::LoadU(doubles, from); }

/// Adding 2^52 puts a small whole number into the low bits of a double.
constexpr double to_low_bits = 0x1p52, exponent_bias = 1023;

/// For a whole `exponent` of at most 1023. Below -1000, it no longer matters how small.
HWY_INLINE W power_of_two(W exponent) {
  const W biased = hn::Add(hn::Max(exponent, wide(-1000)), wide(to_low_bits + exponent_bias));
  return hn::BitCast(doubles, hn::ShiftLeft<52>(hn::BitCast(words, biased)));
}

// A probability m * 2^e is two vectors, since some targets allow none in a struct.

HWY_INLINE void unpack(W packed, W& m, W& e) {
  e = hn::Floor(packed);
  m = hn::Add(hn::Sub(packed, e), wide(1));
}

HWY_INLINE W pack(W m, W e) {
  const auto bits = hn::BitCast(words, m);
  const W own_exponent =
      hn::Sub(hn::Or(hn::BitCast(doubles, hn::ShiftRight<52>(bits)), wide(to_low_bits)),
              wide(to_low_bits + exponent_bias));
  const W fraction = hn::Sub(
      hn::Or(hn::BitCast(doubles, hn::And(bits, hn::Set(words, (uint64_t{1} << 52) - 1))), wide(1)),
      wide(1));
  return hn::Max(hn::Add(hn::Add(e, own_exponent), fraction), wide(impossible));
}

HWY_INLINE void add_to(W& m, W& e, W other_m, W other_e) {
  const W top = hn::Max(e, other_e);
  m = hn::MulAdd(m, power_of_two(hn::Sub(e, top)),
                 hn::Mul(other_m, power_of_two(hn::Sub(other_e, top))));
  e = top;
}

HWY_INLINE void from_logarithm(W x, W& m, W& e) {
  const W binary = hn::Mul(hn::Max(x, wide(impossible)), wide(std::numbers::log2e));
  e = hn::Floor(binary);
  m = hn::Exp(doubles, hn::Mul(hn::Sub(binary, e), wide(std::numbers::ln2)));
}

void ctc_step(const CtcStep& given) {
  const CtcStep step = given;  // A copy, which the stores cannot alias.
  const auto width = static_cast<int64_t>(hn::Lanes(doubles));
  const int64_t vectors = ceil_div(step.slots, width), back = step.is_forward ? -1 : 1;
  W blank_m, blank_e;
  from_logarithm(wide(step.blank_emission), blank_m, blank_e);
  // Against the direction of travel, so that each slot still finds its neighbour's old value.
  for (int64_t k = 0; k < vectors; ++k) {
    const int64_t i = (step.is_forward ? vectors - 1 - k : k) * width;
    W gap_m, gap_e, before_m, before_e, m, e, emitted_m, emitted_e;
    unpack(load(step.blanks + i), gap_m, gap_e);
    unpack(load(step.labels + i + back), before_m, before_e);
    unpack(load(step.labels + i), m, e);
    from_logarithm(load(step.emissions + i), emitted_m, emitted_e);

    add_to(before_m, before_e, gap_m, gap_e);
    const auto needs_gap = hn::Eq(load(step.skips + i), wide(0));
    add_to(m, e, hn::IfThenElse(needs_gap, gap_m, before_m),
           hn::IfThenElse(needs_gap, gap_e, before_e));
    if (step.arrivals) hn::StoreU(pack(m, e), doubles, step.arrivals + i);
    hn::StoreU(pack(hn::Mul(before_m, blank_m), hn::Add(before_e, blank_e)), doubles,
               step.blanks + i);
    hn::StoreU(pack(hn::Mul(m, emitted_m), hn::Add(e, emitted_e)), doubles, step.labels + i);
  }
}

void ctc_occupancies(const double* a, const double* b, double total, int64_t slots, double* y) {
  W total_m, total_e;
  unpack(wide(total), total_m, total_e);
  const W share = hn::Div(wide(1), total_m);
  for (int64_t i = 0; i < slots; i += static_cast<int64_t>(hn::Lanes(doubles))) {
    W a_m, a_e, b_m, b_e;
    unpack(load(a + i), a_m, a_e);
    unpack(load(b + i), b_m, b_e);
    const W exponent = hn::Min(hn::Sub(hn::Add(a_e, b_e), total_e), wide(1));
    const W value = hn::Mul(hn::Mul(hn::Mul(a_m, b_m), share), power_of_two(exponent));
    hn::StoreU(hn::IfThenElseZero(hn::Gt(exponent, wide(-1000)), value), doubles, y + i);
  }
}

Normalizer ctc_softmax(const float* x, int64_t count, float scale, float* y) {
  const float largest = largest_of(x, count);
  const float sum = sum_over(count, [=](auto part) HWY_ATTR {
    const V weight = exp_of(hn::Sub(part.load(x), splat(largest)));
    if (y) part.store(weight, y);
    return weight;
  });
  for_each_vector(y ? count : 0, [=](auto part) HWY_ATTR {
    part.store(hn::Mul(part.load(y), splat(scale / sum)), y);
  });
  return {largest, std::log(static_cast<double>(sum))};
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(ctc_step);
void ctc_step(const CtcStep& step) { HWY_DYNAMIC_DISPATCH(ctc_step)(step); }

HWY_EXPORT(ctc_occupancies);
void ctc_occupancies(const double* a, const double* b, double total, int64_t slots, double* y) {
  HWY_DYNAMIC_DISPATCH(ctc_occupancies)(a, b, total, slots, y);
}

HWY_EXPORT(ctc_softmax);
Normalizer ctc_softmax(const float* x, int64_t count, float scale, float* y) {
  return HWY_DYNAMIC_DISPATCH(ctc_softmax)(x, count, scale, y);
}

}  // namespace taut::cpu::simd
#endif
