#pragma once

// The element types, under the names that the IR gives them, and the conversions between them.

#include "intrinsics.cuh"

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

/// It has the layout of the back end's Status.
struct Status {
  i64 check, element;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_real = is_same<T, f32> || is_same<T, f64>;

/// Returns the low bytes of x as a To, or x with zeros above it.
template <class To, class From>
To same_bits(From x) {
  To y = {};
  memcpy(&y, &x, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return y;
}

inline f32 infinity() { return same_bits<f32>(0x7F800000); }
inline f32 not_a_number() { return same_bits<f32>(0x7FC00000); }

/// Returns x in the type that it is computed with: f32, f64, i64 or u64.
template <class T>
auto wide(T x) {
  if constexpr (is_same<T, f16>) {
    return float_of_f16(x.bits);
  } else if constexpr (is_same<T, bf16>) {
    return same_bits<f32>(u32(x.bits) << 16);
  } else if constexpr (is_real<T>) {
    return x;
  } else if constexpr (T(-1) < T(0)) {
    return i64(x);
  } else {
    return u64(x);
  }
}
template <class T>
using Wide = decltype(wide(T()));

inline u16 bf16_of_float(f32 x) {
  const u32 bits = same_bits<u32>(x);
  return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/// As on the host, a real number saturates as an i64, and then wraps to a narrower integer.
template <class To, class From>
To convert(From from) {
  const auto x = wide(from);
  if constexpr (is_same<To, From>) {
    return from;
  } else if constexpr (is_same<To, f16>) {
    return {f16_of_float(f32(x))};
  } else if constexpr (is_same<To, bf16>) {
    return {bf16_of_float(f32(x))};
  } else if constexpr (is_same<To, bool>) {
    return x != 0;
  } else if constexpr (is_real<To> || !is_real<Wide<From>>) {
    return To(x);
  } else {
    if (is_same<To, u64> && x >= 0x1p63F && x < 0x1p64F) return To(u64(x));
    return To(x != x ? 0 : x >= 0x1p63F ? ~u64(0) >> 1 : x < -0x1p63F ? u64(1) << 63 : i64(x));
  }
}

/// `magic` holds the multiplier and the shift that stand for the divisor. x is not negative.
inline i32 divide(i32 x, i32, i64 magic) {
  return (__umulhi(x, u32(magic)) + u32(x)) >> u32(magic >> 32);
}
inline i64 divide(i64 x, i64 divisor, i64) { return x / divisor; }
