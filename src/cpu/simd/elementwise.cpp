#include <algorithm>
#include <numbers>

#include "cpu/simd/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {

struct Operands {
  Slot a, b, c;
  float* result;
  int64_t count;
};

HWY_INLINE V read(Slot slot, int64_t i) { return hn::LoadU(d, slot.data + (i & slot.index_mask)); }
HWY_INLINE V truth(hn::Mask<D> mask) { return hn::IfThenElseZero(mask, splat(1)); }

// Loads of operands that the formula ignores are optimised away.
template <class Formula>
HWY_INLINE void apply(Operands x, const Formula& formula) {
#pragma GCC unroll 2
  for (int64_t i = 0; i < x.count; i += lanes()) {
    hn::StoreU(formula(read(x.a, i), read(x.b, i), read(x.c, i)), d, x.result + i);
  }
}

/// For functions that are too rare in models to have earned a vector form.
void apply_by_lane(Operands x, Elementwise op) {
  for (int64_t i = 0; i < x.count; ++i) {
    x.result[i] =
        static_cast<float>(op.apply(x.a.data[i & x.a.index_mask], x.b.data[i & x.b.index_mask], 0));
  }
}

HWY_INLINE V normal_share_below(V x) {
  return hn::MulAdd(erf_of(hn::Mul(x, splat(std::numbers::sqrt2_v<float> / 2))), splat(0.5F),
                    splat(0.5F));
}

HWY_INLINE V gelu_slope_of(V x) {
  constexpr float peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const V bell = exp_of(hn::Mul(hn::Mul(x, x), splat(-0.5F)));
  return hn::MulAdd(hn::Mul(x, splat(peak)), bell, normal_share_below(x));
}

constexpr float z_linear = 2 * gelu_tanh_factor::linear, z_cubic = 2 * gelu_tanh_factor::cubic;

/// exp(-z), where gelu_tanh(x) is x sigmoid(z).
HWY_INLINE V gelu_tanh_odds(V x) {
  return exp_of(hn::Mul(x, polynomial(hn::Mul(x, x), -z_cubic, -z_linear)));
}

HWY_INLINE V gelu_tanh_slope_of(V x) {
  const V gate = hn::Div(splat(1), hn::Add(splat(1), gelu_tanh_odds(x)));
  // The factors are in this order so that a gate of 0 or 1 never multiplies an overflow.
  const V bump = hn::Mul(hn::NegMulAdd(gate, gate, gate), x);
  return hn::MulAdd(hn::Mul(hn::Mul(bump, x), x), splat(3 * z_cubic),
                    hn::MulAdd(bump, splat(z_linear), gate));
}

#define TAUT_FORMULA(expression)                                                \
  apply(x, []([[maybe_unused]] V a, [[maybe_unused]] V b, [[maybe_unused]] V c) \
               HWY_ATTR { return (expression); })

void run(Function function, Operands x) {
  using enum Function;
  switch (function) {
    case neg: return TAUT_FORMULA(hn::Neg(a));
    case abs: return TAUT_FORMULA(hn::Abs(a));
    case sign:
      return TAUT_FORMULA(
          hn::IfThenElse(hn::Gt(hn::Abs(a), splat(0)), hn::CopySignToAbs(splat(1), a), a));
    case floor: return TAUT_FORMULA(hn::Floor(a));
    case ceil: return TAUT_FORMULA(hn::Ceil(a));
    case round: return TAUT_FORMULA(hn::Round(a));
    case relu: return TAUT_FORMULA(hn::IfThenZeroElse(hn::Lt(a, splat(0)), a));
    case sqrt: return TAUT_FORMULA(hn::Sqrt(a));
    // Unlike exp_of, it reaches down to the smallest normal number.
    case exp: return TAUT_FORMULA(unless_nan(a, hn::Exp(d, hn::Min(a, splat(100)))));
    case expm1: return TAUT_FORMULA(expm1_of(a));
    case log: return TAUT_FORMULA(log_of(a));
    case log1p: return TAUT_FORMULA(log1p_of(a));
    case tanh: return TAUT_FORMULA(tanh_of(a));
    case sigmoid: return TAUT_FORMULA(hn::Div(splat(1), hn::Add(splat(1), exp_of(hn::Neg(a)))));
    case erf: return TAUT_FORMULA(erf_of(a));
    case gelu: return TAUT_FORMULA(hn::Mul(a, normal_share_below(a)));
    case gelu_tanh: return TAUT_FORMULA(hn::Div(a, hn::Add(splat(1), gelu_tanh_odds(a))));
    case gelu_slope: return TAUT_FORMULA(gelu_slope_of(a));
    case gelu_tanh_slope: return TAUT_FORMULA(gelu_tanh_slope_of(a));
    case is_nan: return TAUT_FORMULA(truth(hn::IsNaN(a)));
    case logical_not: return TAUT_FORMULA(truth(hn::Eq(a, splat(0))));
    case add: return TAUT_FORMULA(hn::Add(a, b));
    case sub: return TAUT_FORMULA(hn::Sub(a, b));
    case mul:
    case logical_and: return TAUT_FORMULA(hn::Mul(a, b));
    case div: return TAUT_FORMULA(hn::Div(a, b));
    case max:
    case logical_or: return TAUT_FORMULA(max_of(a, b));
    case min: return TAUT_FORMULA(min_of(a, b));
    case equal: return TAUT_FORMULA(truth(hn::Eq(a, b)));
    case less: return TAUT_FORMULA(truth(hn::Lt(a, b)));
    case less_equal: return TAUT_FORMULA(truth(hn::Le(a, b)));
    case select: return TAUT_FORMULA(hn::IfThenElse(hn::Eq(a, splat(0)), c, b));
    default: return apply_by_lane(x, {function});
  }
}

#undef TAUT_FORMULA

void run_tile(std::span<const Instruction> program, const Slot* slots, int64_t count,
              std::span<const float* const> ahead) {
  constexpr int64_t line = 16;
  const int64_t share = round_up(ceil_div(count, std::ssize(program)), line);
  int64_t fetched = 0;
  for (const Instruction& step : program) {
    for (const int64_t end = std::min(fetched + share, count); fetched < end; fetched += line) {
      for (const float* next : ahead) __builtin_prefetch(next + fetched, 0, 2);
    }
    run(step.function,
        {slots[step.a], slots[step.b], slots[step.c], slots[step.result].data, count});
  }
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(run_tile);
void run_tile(std::span<const Instruction> program, const Slot* slots, int64_t count,
              std::span<const float* const> ahead) {
  HWY_DYNAMIC_DISPATCH(run_tile)(program, slots, count, ahead);
}

}  // namespace taut::cpu::simd
#endif
