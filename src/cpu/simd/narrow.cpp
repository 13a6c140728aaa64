#include "cpu/simd/narrow.hpp"

#include <algorithm>
#include <cfloat>

#include "ops/narrow_map.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/narrow.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<D> ints;
inline constexpr hn::RebindToUnsigned<D> words;
using Integers = hn::Vec<hn::RebindToSigned<D>>;
using Words = hn::Vec<hn::RebindToUnsigned<D>>;

template <class Code>
constexpr float top_code = std::is_signed_v<Code> ? 127 : 255;

/// These two touch only `count` codes, if that is less than a vector.
template <class Code>
HWY_INLINE Integers load_codes(const Code* from, int64_t count) {
  const hn::Rebind<Code, D> codes;
  if (HWY_LIKELY(count >= lanes())) return hn::PromoteTo(ints, hn::LoadU(codes, from));
  std::array<Code, hn::MaxLanes(d)> copy = {};
  std::copy_n(from, count, copy.begin());
  return hn::PromoteTo(ints, hn::LoadU(codes, copy.data()));
}

template <class Code>
HWY_INLINE void store_codes(Integers x, Code* to, int64_t count) {
  const hn::Rebind<Code, D> codes;
  if (HWY_LIKELY(count >= lanes())) return hn::StoreU(hn::DemoteTo(codes, x), codes, to);
  std::array<Code, hn::MaxLanes(d)> copy;
  hn::StoreU(hn::DemoteTo(codes, x), codes, copy.data());
  std::copy_n(copy.begin(), count, to);
}

HWY_INLINE Words noise_from(uint32_t key, int64_t first) {
  Words x = hn::Add(hn::Iota(words, 0), hn::Set(words, key + static_cast<uint32_t>(first)));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(words, scramble_factors[0]));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(words, scramble_factors[1]));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

template <class Code>
HWY_INLINE V level(V code) {
  const V root = hn::Mul(code, splat(1 / top_code<Code>)), square = hn::Mul(root, hn::Abs(root));
  return std::is_signed_v<Code> ? square : hn::Mul(square, square);
}

HWY_INLINE V magnitude(V x) {
  return hn::IfThenElseZero(hn::Eq(x, x), hn::Min(hn::Abs(x), splat(FLT_MAX)));
}

template <class Code>
void decode_blocks(const Code* codes, const float* scales, int64_t count, float* x) {
  for (int64_t i = 0; i < count; i += lanes()) {
    const V share = level<Code>(hn::ConvertTo(d, load_codes(codes + i, count - i)));
    hn::StoreU(hn::Mul(share, splat(scales[i / narrow_block])), d, x + i);
  }
}

/// Returns the block's scale.
template <class Code>
float encode_block(const float* x, int64_t count, uint32_t key, Code* codes) {
  V largest = hn::Zero(d);
  for (int64_t i = 0; i < count; i += lanes()) {
    const auto is_inside = hn::FirstN(d, std::min(lanes(), count - i));
    largest = hn::Max(largest, hn::IfThenElseZero(is_inside, magnitude(hn::LoadU(d, x + i))));
  }
  const float scale = hn::GetLane(hn::MaxOfLanes(d, largest));
  const V one = splat(1), top = splat(top_code<Code>), divisor = splat(scale > 0 ? scale : 1);
  for (int64_t i = 0; i < count; i += lanes()) {
    const V value = hn::LoadU(d, x + i), share = hn::Div(magnitude(value), divisor);
    const V below =
        hn::Floor(hn::Mul(top, hn::Sqrt(std::is_signed_v<Code> ? share : hn::Sqrt(share))));
    const V low = level<Code>(below), gap = hn::Sub(level<Code>(hn::Add(below, one)), low);
    const Integers noise = hn::BitCast(ints, hn::ShiftRight<8>(noise_from(key, i)));
    const V chance = hn::Mul(hn::ConvertTo(d, noise), splat(0x1p-24F));
    const auto goes_up = hn::Lt(hn::Mul(chance, gap), hn::Sub(share, low));
    V code = hn::Min(hn::Add(below, hn::IfThenElseZero(goes_up, one)), top);
    code = std::is_signed_v<Code>
               ? hn::CopySign(code, value)
               : hn::Max(code, hn::IfThenElseZero(hn::Gt(value, hn::Zero(d)), one));
    store_codes(hn::ConvertTo(ints, code), codes + i, count - i);
  }
  return scale;
}

void decode(DType narrow, const void* codes, const float* scales, int64_t count, float* x) {
  if (narrow == DType::i8)
    return decode_blocks(static_cast<const int8_t*>(codes), scales, count, x);
  if (narrow == DType::u8)
    return decode_blocks(static_cast<const uint8_t*>(codes), scales, count, x);
  for (int64_t i = 0; i < count; i += lanes()) {
    const Integers half = load_codes(static_cast<const uint16_t*>(codes) + i, count - i);
    hn::StoreU(hn::BitCast(d, hn::ShiftLeft<16>(half)), d, x + i);
  }
}

void encode(DType narrow, const float* x, int64_t count, uint32_t key, void* codes, float* scales) {
  for (int64_t i = 0; narrow != DType::bf16 && i < count; i += narrow_block) {
    const int64_t size = std::min(narrow_block, count - i);
    const uint32_t own = key + static_cast<uint32_t>(i);
    *scales++ = narrow == DType::i8
                    ? encode_block(x + i, size, own, static_cast<int8_t*>(codes) + i)
                    : encode_block(x + i, size, own, static_cast<uint8_t*>(codes) + i);
  }
  for (int64_t i = 0; narrow == DType::bf16 && i < count; i += lanes()) {
    const V value = hn::LoadU(d, x + i);
    const Words sum = hn::Add(hn::BitCast(words, value), hn::ShiftRight<16>(noise_from(key, i)));
    const V rounded = hn::IfThenElse(hn::Eq(value, value), hn::BitCast(d, sum), splat(NAN));
    store_codes(hn::BitCast(ints, hn::ShiftRight<16>(hn::BitCast(words, rounded))),
                static_cast<uint16_t*>(codes) + i, count - i);
  }
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(decode);
void decode(DType narrow, const void* codes, const float* scales, int64_t count, float* x) {
  HWY_DYNAMIC_DISPATCH(decode)(narrow, codes, scales, count, x);
}

HWY_EXPORT(encode);
void encode(DType narrow, const float* x, int64_t count, uint32_t key, void* codes, float* scales) {
  HWY_DYNAMIC_DISPATCH(encode)(narrow, x, count, key, codes, scales);
}

}  // namespace taut::cpu::simd
#endif
