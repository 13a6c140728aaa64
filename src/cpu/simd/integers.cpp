#include "cpu/simd/integers.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/integers.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {
namespace {

// Two vectors make at most a strip.
using Sums = hn::CappedTag<int32_t, integer_strip / 2>;
using Words = hn::Vec<Sums>;
constexpr Sums sums;
constexpr hn::RebindToFloat<Sums> reals;

HWY_INLINE Words add_products(Words sum, Words x, Words y) {
#if HWY_TARGET == HWY_SCALAR
  const auto low = [](Words word) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(word)); };
  const Words high = hn::Mul(hn::ShiftRight<16>(x), hn::ShiftRight<16>(y));
  return hn::Add(sum, hn::Add(hn::Mul(low(x), low(y)), high));
#else
  const hn::Repartition<int16_t, Sums> halves;
  Words other = hn::Zero(sums);
  const Words own = hn::ReorderWidenMulAccumulate(sums, hn::BitCast(halves, x),
                                                  hn::BitCast(halves, y), hn::Zero(sums), other);
  sum = hn::Add(sum, hn::RearrangeToOddPlusEven(own, other));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
  // GCC would otherwise keep each sum in two registers, as two types of vector.
  asm("" : "+v"(sum.raw));
#endif
  return sum;
#endif
}

HWY_INLINE Words load_pairs(const int16_t* pairs) {
  return hn::LoadU(sums, reinterpret_cast<const int32_t*>(pairs));
}

#define TAUT_INLINED HWY_ATTR __attribute__((always_inline))

/// Computes two vectors of each row. The sums have names because scalable vectors cannot be put in
/// an array.
template <int rows>
HWY_INLINE void multiply_block(int64_t depth, const int16_t* a, const int16_t* b, Target c) {
  const auto width = static_cast<int64_t>(hn::Lanes(sums));
  const Words zero = hn::Zero(sums);
  Words a0 = zero, a1 = zero, b0 = zero, b1 = zero, c0 = zero, c1 = zero, d0 = zero, d1 = zero;
  const auto for_each_row = [&](const auto& visit) TAUT_INLINED {
    visit(0, a0, a1);
    if (rows > 1) visit(1, b0, b1), visit(2, c0, c1), visit(3, d0, d1);
  };
  for (int64_t i = 0; i < depth; ++i, a += 2, b += 2 * integer_strip) {
    const Words y0 = load_pairs(b), y1 = load_pairs(b + 2 * width);
    for_each_row([&](int64_t row, Words& s0, Words& s1) TAUT_INLINED {
      int32_t pair = 0;
      std::memcpy(&pair, a + 2 * depth * row, sizeof pair);
      const Words x = hn::Set(sums, pair);
      s0 = add_products(s0, x, y0), s1 = add_products(s1, x, y1);
    });
  }
  for_each_row([&](int64_t row, Words& s0, Words& s1) TAUT_INLINED {
    hn::StoreU(hn::ConvertTo(reals, s0), reals, c.row(row));
    hn::StoreU(hn::ConvertTo(reals, s1), reals, c.row(row) + width);
  });
}

#undef TAUT_INLINED

template <int rows>
void multiply_rows(ProductSizes sizes, const int16_t* a, const int16_t* strip, Target c) {
  std::array<float, rows * integer_strip> spare;
  const bool is_whole = sizes.columns == integer_strip;
  const Target to = is_whole ? c : Target{spare.data(), integer_strip};
  for (int64_t at = 0; at < sizes.columns; at += 2 * static_cast<int64_t>(hn::Lanes(sums)))
    multiply_block<rows>(sizes.depth, a, strip + 2 * at, to.from(0, at));
  for (int64_t row = 0; row < rows && !is_whole; ++row)
    std::copy_n(to.row(row), sizes.columns, c.row(row));
}

/// A signed byte is read as an unsigned one that is 128 more.
HWY_INLINE Words load_centred(const uint8_t* bytes, Words flip, Words zeros) {
  const hn::Rebind<uint8_t, Sums> narrow;
  return hn::Sub(hn::Xor(hn::PromoteTo(sums, hn::LoadU(narrow, bytes)), flip), zeros);
}

}  // namespace

void pack_integers(const float* x, int64_t count, int16_t* y) {
  const hn::Rebind<int16_t, Sums> halves;
  const auto width = static_cast<int64_t>(hn::Lanes(sums));
  const auto convert = [&](const float* from, int16_t* to) HWY_ATTR {
    hn::StoreU(hn::DemoteTo(halves, hn::ConvertTo(sums, hn::LoadU(reals, from))), halves, to);
  };
  int64_t i = 0;
  for (; i + width <= count; i += width) convert(x + i, y + i);
  std::array<float, integer_strip> rest = {};
  std::array<int16_t, integer_strip> converted = {};
  std::copy(x + i, x + count, rest.begin());
  convert(rest.data(), converted.data());
  std::copy_n(converted.begin(), count - i, y + i);
}

void pack_integer_strip(ByteMatrix b, int64_t depth, int64_t first, int64_t columns,
                        int16_t* strip) {
  const int32_t offset = b.is_signed ? 128 : 0;
  std::array<int32_t, integer_strip> zeros = {};
  for (int64_t i = 0; i < columns; ++i)
    zeros[i] = static_cast<int32_t>(b.zeros[first + i]) + offset;
  std::array<std::array<uint8_t, integer_strip>, 2> copies = {};
  const auto row_at = [&](int64_t row) {
    const uint8_t* const own = b.bytes + std::min(row, depth - 1) * b.row_stride + first;
    if (columns == integer_strip) return own;
    std::copy_n(own, columns, copies[row % 2].begin());
    return std::as_const(copies)[row % 2].data();
  };
  const Words flip = hn::Set(sums, offset);
  for (int64_t row = 0; row < depth; row += 2, strip += 2 * integer_strip) {
    const uint8_t *const even = row_at(row), *const odd = row_at(row + 1);
    for (size_t at = 0; at < integer_strip; at += hn::Lanes(sums)) {
      const Words own = hn::LoadU(sums, &zeros[at]);
      const Words low = hn::And(load_centred(even + at, flip, own), hn::Set(sums, 0xFFFF));
      hn::StoreU(hn::Or(low, hn::ShiftLeft<16>(load_centred(odd + at, flip, own))), sums,
                 reinterpret_cast<int32_t*>(strip) + at);
    }
  }
}

void multiply_integers(ProductSizes sizes, const int16_t* a, const int16_t* strip, Target c) {
  int64_t row = 0;
  for (; row + 4 <= sizes.rows; row += 4)
    multiply_rows<4>(sizes, a + 2 * sizes.depth * row, strip, c.from(row));
  for (; row < sizes.rows; ++row)
    multiply_rows<1>(sizes, a + 2 * sizes.depth * row, strip, c.from(row));
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(pack_integers);
void pack_integers(const float* x, int64_t count, int16_t* y) {
  HWY_DYNAMIC_DISPATCH(pack_integers)(x, count, y);
}

HWY_EXPORT(pack_integer_strip);
void pack_integer_strip(ByteMatrix b, int64_t depth, int64_t first, int64_t columns,
                        int16_t* strip) {
  HWY_DYNAMIC_DISPATCH(pack_integer_strip)(b, depth, first, columns, strip);
}

HWY_EXPORT(multiply_integers);
void multiply_integers(ProductSizes sizes, const int16_t* a, const int16_t* strip, Target c) {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(sizes, a, strip, c);
}

}  // namespace taut::cpu::simd
#endif
