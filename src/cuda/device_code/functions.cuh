#pragma once

// One function for each Elementwise, named "op_" and the op's name. The operands are wide.

#include "types.cuh"

/// Integers are added and multiplied as u64, so that overflow wraps.
template <class T>
auto wrapping(T x) {
  if constexpr (is_real<T>) {
    return x;
  } else {
    return u64(x);
  }
}

template <class T>
u64 magnitude(T x) {
  return x < 0 ? -u64(x) : u64(x);
}

// clang-format off
template <class T> T op_neg(T a) { return -wrapping(a); }
template <class T> T op_sign(T a) { return a > 0 ? T(1) : a < 0 ? T(-1) : a; }
template <class T> T op_floor(T a) { return floor(a); }
template <class T> T op_ceil(T a) { return ceil(a); }
template <class T> T op_round(T a) { return rint(a); }
template <class T> T op_relu(T a) { return a < 0 ? T(0) : a; }
template <class T> T op_sqrt(T a) { return sqrt(a); }
template <class T> T op_exp(T a) { return exp(a); }
template <class T> T op_expm1(T a) { return expm1(a); }
template <class T> T op_log(T a) { return log(a); }
template <class T> T op_log1p(T a) { return log1p(a); }
template <class T> T op_tanh(T a) { return tanh(a); }
template <class T> T op_sigmoid(T a) { return 1 / (1 + exp(-a)); }
template <class T> T op_erf(T a) { return erf(a); }
template <class T> T op_sin(T a) { return sin(a); }
template <class T> T op_cos(T a) { return cos(a); }
template <class T> T op_asin(T a) { return asin(a); }
template <class T> T op_acos(T a) { return acos(a); }
template <class T> T op_atan(T a) { return atan(a); }
template <class T> T op_asinh(T a) { return asinh(a); }
template <class T> T op_acosh(T a) { return acosh(a); }
template <class T> T op_atanh(T a) { return atanh(a); }
template <class T> bool op_is_nan(T a) { return a != a; }
template <class T> bool op_not(T a) { return a == 0; }
template <class T> T op_add(T a, T b) { return wrapping(a) + wrapping(b); }
template <class T> T op_sub(T a, T b) { return wrapping(a) - wrapping(b); }
template <class T> T op_mul(T a, T b) { return wrapping(a) * wrapping(b); }
template <class T> T op_max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> T op_min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> bool op_equal(T a, T b) { return a == b; }
template <class T> bool op_less(T a, T b) { return a < b; }
template <class T> bool op_less_equal(T a, T b) { return a <= b; }
template <class T> bool op_and(T a, T b) { return a != 0 && b != 0; }
template <class T> bool op_or(T a, T b) { return a != 0 || b != 0; }
template <class T> T op_bit_and(T a, T b) { return a & b; }
template <class T> T op_bit_or(T a, T b) { return a | b; }
template <class T> T op_bit_xor(T a, T b) { return a ^ b; }
template <class T> T op_shift_left(T a, T b) { return u64(b) < 64 ? u64(a) << b : 0; }
template <class T> T op_shift_right(T a, T b) { return u64(b) < 64 ? a >> b : a < 0 ? T(-1) : T(0); }
// clang-format on

template <class T>
T op_abs(T a) {
  if constexpr (is_real<T>) {
    return fabs(a);
  } else {
    return magnitude(a);
  }
}

/// An integer divided by zero gives zero.
template <class T>
T op_div(T a, T b) {
  if constexpr (is_real<T>) {
    return a / b;
  } else {
    const u64 size = b == 0 ? 0 : magnitude(a) / magnitude(b);
    return (a < 0) == (b < 0) ? size : -size;
  }
}

template <class T>
T op_rem(T a, T b) {
  if constexpr (is_real<T>) {
    return fmod(a, b);
  } else {
    return b == 0 ? 0 : op_sub(a, op_mul(op_div(a, b), b));
  }
}

template <class T>
T op_pow(T a, T b) {
  if constexpr (is_real<T>) {
    return pow(a, b);
  } else {
    if (b < 0 && magnitude(a) != 1) return 0;
    u64 result = 1;
    for (u64 base = a, bits = magnitude(b); bits != 0; bits >>= 1, base *= base) {
      if (bits & 1) result *= base;
    }
    return result;
  }
}

template <class T>
T normal_share_below(T a) {
  return erfc(a * T(-0.7071067811865476)) / 2;
}

template <class T>
T op_gelu(T a) {
  return a * normal_share_below(a);
}

template <class T>
T op_gelu_slope(T a) {
  return normal_share_below(a) + a * T(0.3989422804014327) * exp(-a * a / 2);
}

// gelu_tanh(a) is a sigmoid(linear a + cubic a^3).
constexpr f64 gelu_linear = 2 * 0.7978845608028654, gelu_cubic = 0.044715 * gelu_linear;

template <class T>
T gelu_gate(T a) {
  return op_sigmoid(a * (T(gelu_linear) + T(gelu_cubic) * a * a));
}

template <class T>
T op_gelu_tanh(T a) {
  return a * gelu_gate(a);
}

template <class T>
T op_gelu_tanh_slope(T a) {
  // The cubic overflows an f32 long after the gate has saturated.
  const T gate = gelu_gate(a), spread = gate * (1 - gate) * a;
  return spread == 0 ? gate : gate + spread * (T(gelu_linear) + T(3 * gelu_cubic) * a * a);
}
