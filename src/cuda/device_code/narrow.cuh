#pragma once

// The formats of ops/narrow_map.hpp. Code is bf16, i8 or u8.

#include "functions.cuh"

inline u32 scramble(u32 x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6B;
  x = (x ^ (x >> 13)) * 0xC2B2AE35;
  return x ^ (x >> 16);
}

/// Returns the share of the scale for which an 8-bit code stands.
template <class Code>
f32 level(f32 code) {
  const f32 root = code * (1 / (is_same<Code, i8> ? 127.0F : 255.0F));
  return is_same<Code, i8> ? root * fabs(root) : root * root * (root * root);
}

inline f32 finite_magnitude(f32 x) { return x != x ? 0 : op_min(fabs(x), 0x1.FFFFFEp127F); }

template <class Code>
f32 decode(Code code, f32 scale) {
  if constexpr (is_same<Code, bf16>) {
    return wide(code);
  } else {
    return level<Code>(code) * scale;
  }
}

template <class Code>
Code encode(f32 x, f32 scale, u32 noise) {
  if constexpr (is_same<Code, bf16>) {
    return x != x ? convert<bf16>(x) : bf16{u16((same_bits<u32>(x) + (noise >> 16)) >> 16)};
  } else {
    constexpr bool is_signed = is_same<Code, i8>;
    const f32 top = is_signed ? 127 : 255, share = scale > 0 ? finite_magnitude(x) / scale : 0;
    const f32 below = floor(top * sqrt(is_signed ? share : sqrt(share)));
    const f32 low = level<Code>(below), gap = level<Code>(below + 1) - low;
    const bool goes_up = f32(noise >> 8) * 0x1p-24F * gap < share - low;
    const f32 code = op_min(goes_up ? below + 1 : below, top);
    return Code(is_signed ? (x < 0 ? -code : code) : op_max(code, x > 0 ? 1.0F : 0.0F));
  }
}
