#include "cpu/simd/codes.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/codes.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {
namespace {

static_assert(std::endian::native == std::endian::little);

using Group = hn::CappedTag<float, code_group>;
using Floats = hn::Vec<Group>;
constexpr Group group;
constexpr hn::RebindToSigned<Group> group_ints;
constexpr hn::RebindToUnsigned<Group> group_words;
using Words = hn::Vec<decltype(group_words)>;

// A row is too short for the processor to take it for a stream. But rows follow each other, so the
// loops over four of them fetch what lies this far ahead, at four times their own pace.
constexpr int64_t prefetched_bytes = 4096;

/// Returns what to XOR a word of codes with.
template <int bits>
uint32_t flip_of(const Codes& w) {
  return !w.is_signed ? 0 : bits == 4 ? 0x88888888 : 0x80;
}

/// Returns the codes of one vector, from number `lane` of the group that starts at `bytes`.
template <int bits>
HWY_INLINE Words load_words(const Codes& w, const uint8_t* bytes, size_t lane) {
  if constexpr (bits == 8) {
    const hn::Rebind<uint8_t, Group> group_bytes;
    return hn::Xor(hn::PromoteTo(group_words, hn::LoadU(group_bytes, bytes + lane)),
                   hn::Set(group_words, flip_of<8>(w)));
  } else {
    uint32_t word = 0;
    std::memcpy(&word, bytes, sizeof word);
    const Words places = hn::Xor(hn::Iota(group_words, static_cast<uint32_t>(lane)),
                                 hn::Set(group_words, w.starts_high ? 1 : 0));
    return hn::And(hn::Shr(hn::Set(group_words, word ^ flip_of<4>(w)), hn::ShiftLeft<2>(places)),
                   hn::Set(group_words, 15));
  }
}

HWY_INLINE Floats to_floats(Words x) { return hn::ConvertTo(group, hn::BitCast(group_ints, x)); }

template <int bits>
HWY_INLINE Floats load_codes(const Codes& w, const uint8_t* bytes, size_t lane) {
  if constexpr (bits == 16) {
    const auto halves =
        hn::LoadU(hn::Rebind<uint16_t, Group>(), reinterpret_cast<const uint16_t*>(bytes) + lane);
    return hn::BitCast(group, hn::ShiftLeft<16>(hn::PromoteTo(group_words, halves)));
  } else {
    return to_floats(load_words<bits>(w, bytes, lane));
  }
}

/// A bf16 is a code that is its own weight.
template <int bits>
HWY_INLINE Floats zero_of(const Codes& w, int64_t block) {
  return hn::Set(group, bits == 16 ? 0 : w.zeros[block * w.zero_stride] - w.lowest);
}
template <int bits>
HWY_INLINE Floats scale_of(const Codes& w, int64_t block) {
  return hn::Set(group, bits == 16 ? 1 : w.scales[block]);
}

/// Two permutations are several times as fast as a gather.
HWY_INLINE Floats look_up(const float* numbers, Words codes) {
  const auto signed_codes = hn::BitCast(group_ints, codes);
  if (hn::Lanes(group) != 8) return hn::GatherIndex(group, numbers, signed_codes);
  const auto places = hn::IndicesFromVec(group, hn::And(signed_codes, hn::Set(group_ints, 7)));
  return hn::IfThenElse(hn::RebindMask(group, hn::Lt(signed_codes, hn::Set(group_ints, 8))),
                        hn::TableLookupLanes(hn::LoadU(group, numbers), places),
                        hn::TableLookupLanes(hn::LoadU(group, numbers + 8), places));
}

/// The description is a copy, so that the stores cannot be taken to change it.
template <int bits, bool has_numbers, bool is_by_column>
void widen_tile(const Codes w, CodeTile tile, Target y) {
  const int64_t first_block = tile.column / w.block, end = tile.column + tile.columns;
  const Floats lowest = hn::Set(group, w.lowest);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t start = (tile.row + row) * w.blocks_per_row;
    const int64_t first = is_by_column ? start / w.rows_in_group * w.block : start;
    const uint8_t* bytes = w.bytes + (start * w.block + tile.column) * bits / 8;
    float* to = y.row(row);
    for (int64_t block = first_block, at = tile.column; at < end; ++block) {
      Floats zero = zero_of<bits>(w, first + block), scale = scale_of<bits>(w, first + block);
      for (const int64_t stop = std::min(end, (block + 1) * w.block); at < stop;
           at += code_group, bytes += bits, to += code_group) {
        for (size_t lane = 0; lane < code_group; lane += hn::Lanes(group)) {
          if (is_by_column) scale = hn::LoadU(group, w.scales + first + at + lane);
          if (is_by_column && w.zero_stride != 0)
            zero = hn::Sub(hn::LoadU(group, w.zeros + first + at + lane), lowest);
          const Floats levels = has_numbers ? look_up(w.numbers, load_words<4>(w, bytes, lane))
                                            : load_codes<bits>(w, bytes, lane);
          hn::StoreU(hn::Mul(hn::Sub(levels, zero), scale), group, to + lane);
        }
      }
    }
  }
}

template <int bits, bool has_numbers>
void widen_either_way(const Codes& w, CodeTile tile, Target y) {
  w.rows_in_group > 0 ? widen_tile<bits, has_numbers, true>(w, tile, y)
                      : widen_tile<bits, has_numbers, false>(w, tile, y);
}

/// Four rows go together, which hides the latency of their sums.
template <int bits>
void multiply_tile(const Codes& w, CodeTile tile, const float* x, float* y, bool accumulates) {
  const int64_t first_block = tile.column / w.block, end = tile.column + tile.columns;
  for (int64_t row = 0; row < tile.rows; row += 4) {
    std::array<int64_t, 4> starts = {};
    std::array<const uint8_t*, 4> bytes = {};
    for (int64_t i = 0; i < 4; ++i) {
      starts[i] = (tile.row + std::min(row + i, tile.rows - 1)) * w.blocks_per_row;
      bytes[i] = w.bytes + starts[i] * w.block * bits / 8;
    }
    Floats sum0 = hn::Zero(group), sum1 = sum0, sum2 = sum0, sum3 = sum0;
    for (int64_t block = first_block, at = tile.column; at < end; ++block) {
      const auto zero = [&](int i) HWY_ATTR { return zero_of<bits>(w, starts[i] + block); };
      const Floats zero0 = zero(0), zero1 = zero(1), zero2 = zero(2), zero3 = zero(3);
      Floats part0 = hn::Zero(group), part1 = part0, part2 = part0, part3 = part0;
      for (const int64_t stop = std::min(end, (block + 1) * w.block); at < stop; at += code_group) {
        const uint64_t offset = static_cast<uint64_t>(at) * bits / 8;
        __builtin_prefetch(bytes[0] + 4 * offset + prefetched_bytes);
        for (size_t lane = 0; lane < code_group; lane += hn::Lanes(group)) {
          const Floats own = hn::LoadU(group, x + (at - tile.column) + lane);
          part0 =
              hn::MulAdd(hn::Sub(load_codes<bits>(w, bytes[0] + offset, lane), zero0), own, part0);
          part1 =
              hn::MulAdd(hn::Sub(load_codes<bits>(w, bytes[1] + offset, lane), zero1), own, part1);
          part2 =
              hn::MulAdd(hn::Sub(load_codes<bits>(w, bytes[2] + offset, lane), zero2), own, part2);
          part3 =
              hn::MulAdd(hn::Sub(load_codes<bits>(w, bytes[3] + offset, lane), zero3), own, part3);
        }
      }
      sum0 = hn::MulAdd(part0, scale_of<bits>(w, starts[0] + block), sum0);
      sum1 = hn::MulAdd(part1, scale_of<bits>(w, starts[1] + block), sum1);
      sum2 = hn::MulAdd(part2, scale_of<bits>(w, starts[2] + block), sum2);
      sum3 = hn::MulAdd(part3, scale_of<bits>(w, starts[3] + block), sum3);
    }
    const auto store = [&](int64_t i, Floats sum) HWY_ATTR {
      if (i < tile.rows) y[i] = (accumulates ? y[i] : 0) + hn::GetLane(hn::SumOfLanes(group, sum));
    };
    store(row, sum0), store(row + 1, sum1), store(row + 2, sum2), store(row + 3, sum3);
  }
}

#if HWY_TARGET != HWY_SCALAR
constexpr int64_t codes_in_word = 8, most_spread_columns = 2048;

/// A vector that is laid out to meet whole words of 4-bit codes, one word in each lane. A code is
/// then only masked and never shifted, since its partner has been divided by its place value. That
/// is a power of two, so nothing is rounded.
struct SpreadVector {
  SpreadVector(const float* x, int64_t count) {
    const auto lanes = static_cast<int64_t>(hn::Lanes(group));
    for (int64_t word = 0; word < count / codes_in_word; ++word) {
      float* to = &values[word / lanes * lanes * codes_in_word + word % lanes];
      float sum = 0, factor = 1;
      for (int64_t i = 0; i < codes_in_word; ++i, factor /= 16, to += lanes, ++x)
        sum += *x, *to = i + 1 < codes_in_word ? *x * factor : *x;
      sums[word] = sum;
    }
  }

  std::array<float, most_spread_columns> values;
  /// The sum of the entries that each word meets, which is what its zero point multiplies.
  std::array<float, most_spread_columns / codes_in_word> sums;
};

template <int value>
constexpr std::integral_constant<int, value> number;

/// Adds the code at one place of each lane's word, times its partner.
template <int place>
HWY_INLINE Floats add_code(Floats sum, Words words, Floats partner) {
  // In its place, the last code would reach the sign bit.
  const Words code = place == codes_in_word - 1
                         ? hn::ShiftRight<28>(words)
                         : hn::And(words, hn::Set(group_words, 15U << (4 * place)));
  return hn::MulAdd(to_floats(code), partner, sum);
}

#define TAUT_INLINED HWY_ATTR __attribute__((always_inline))

/// The tile must have a multiple of four rows, which go together to hide the latency of their sums.
/// Its columns must be whole vectors of words, and a block a power of two. A whole vector of scales
/// and zero points is loaded for each, so it reads on into the blocks after the tile.
template <bool has_zeros>
void multiply_nibbles(const Codes w, CodeTile tile, const float* x, float* y, bool accumulates) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(group));
  const int64_t row_codes = w.blocks_per_row * w.block;
  const int block_bits = std::countr_zero(static_cast<uint64_t>(w.block));
  const SpreadVector spread(x, tile.columns);
  const auto of_lane = hn::IndicesFromVec(
      group, hn::ShiftRightSame(hn::ShiftLeft<3>(hn::Iota(group_ints, 0)), block_bits));
  const Words flip = hn::Set(group_words, flip_of<4>(w));
  const Floats lowest = hn::Set(group, w.lowest),
               one_offset = hn::Set(group, w.lowest - w.zeros[0]);
  for (int64_t row = 0; row < tile.rows; row += 4) {
    Floats sum0 = hn::Zero(group), sum1 = sum0, sum2 = sum0, sum3 = sum0;
    for (int64_t at = 0; at < tile.columns; at += lanes * codes_in_word) {
      const auto first = static_cast<uint64_t>((tile.row + row) * row_codes + tile.column + at);
      const int64_t ahead =
          (tile.row + row) * row_codes + 4 * (tile.column + at) + 2 * prefetched_bytes;
      __builtin_prefetch(w.bytes + ahead / 2), __builtin_prefetch(w.bytes + ahead / 2 + 64);
      __builtin_prefetch(w.scales + (ahead >> block_bits));
      const auto by_lane = [&](const float* by_block, int i) TAUT_INLINED {
        const float* const own = by_block + (first >> block_bits) + i * w.blocks_per_row;
        return hn::TableLookupLanes(hn::LoadU(group, own), of_lane);
      };
      const auto load = [&](int i) TAUT_INLINED {
        const hn::Repartition<uint8_t, Group> all_bytes;
        const auto bytes = hn::LoadU(all_bytes, w.bytes + (first + i * row_codes) / 2);
        return hn::Xor(hn::BitCast(group_words, bytes), flip);
      };
      const auto start = [&](int i) TAUT_INLINED {
        return hn::Mul(has_zeros ? hn::Sub(lowest, by_lane(w.zeros, i)) : one_offset,
                       hn::LoadU(group, &spread.sums[at / codes_in_word]));
      };
      const Words words0 = load(0), words1 = load(1), words2 = load(2), words3 = load(3);
      Floats part0 = start(0), part1 = start(1), part2 = start(2), part3 = start(3);
      const auto add = [&](auto place) TAUT_INLINED {
        const Floats partner = hn::LoadU(group, &spread.values[at + place * lanes]);
        part0 = add_code<place>(part0, words0, partner),
        part1 = add_code<place>(part1, words1, partner);
        part2 = add_code<place>(part2, words2, partner),
        part3 = add_code<place>(part3, words3, partner);
      };
      add(number<0>), add(number<1>), add(number<2>), add(number<3>);
      add(number<4>), add(number<5>), add(number<6>), add(number<7>);
      sum0 = hn::MulAdd(part0, by_lane(w.scales, 0), sum0);
      sum1 = hn::MulAdd(part1, by_lane(w.scales, 1), sum1);
      sum2 = hn::MulAdd(part2, by_lane(w.scales, 2), sum2);
      sum3 = hn::MulAdd(part3, by_lane(w.scales, 3), sum3);
    }
    const auto store = [&](int64_t i, Floats sum) TAUT_INLINED {
      y[i] = (accumulates ? y[i] : 0) + hn::GetLane(hn::SumOfLanes(group, sum));
    };
    store(row, sum0), store(row + 1, sum1), store(row + 2, sum2), store(row + 3, sum3);
  }
}

#undef TAUT_INLINED
#endif

}  // namespace

void widen_codes(const Codes& w, CodeTile tile, Target y) {
  if (w.bits == 16) return widen_tile<16, false, false>(w, tile, y);
  if (w.has_numbers) return widen_either_way<4, true>(w, tile, y);
  w.bits == 4 ? widen_either_way<4, false>(w, tile, y) : widen_either_way<8, false>(w, tile, y);
}

void multiply_codes(const Codes& w, CodeTile tile, const float* x, float* y, bool accumulates) {
  if (w.bits == 16) return multiply_tile<16>(w, tile, x, y, accumulates);
  if (w.bits == 8) return multiply_tile<8>(w, tile, x, y, accumulates);
#if HWY_TARGET != HWY_SCALAR
  const auto lanes = static_cast<int64_t>(hn::Lanes(group));
  const int64_t span = lanes * codes_in_word;
  // The last rows take the plain loop, so that nothing is read past the tile's last block.
  const int64_t rows = (tile.rows - (lanes + w.blocks_per_row - 1) / w.blocks_per_row) / 4 * 4;
  const bool suits = rows > 0 && std::has_single_bit(static_cast<uint64_t>(w.block));
  for (; suits && tile.column % span == 0 && tile.columns >= span; accumulates = true) {
    const int64_t columns = std::min(tile.columns / span * span, most_spread_columns);
    (w.zero_stride == 0
         ? multiply_nibbles<false>
         : multiply_nibbles<true>)(w, {tile.row, tile.column, rows, columns}, x, y, accumulates);
    multiply_tile<4>(w, {tile.row + rows, tile.column, tile.rows - rows, columns}, x, y + rows,
                     accumulates);
    tile.column += columns, tile.columns -= columns, x += columns;
  }
#endif
  if (tile.columns > 0) multiply_tile<4>(w, tile, x, y, accumulates);
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(widen_codes);
void widen_codes(const Codes& w, CodeTile tile, Target y) {
  HWY_DYNAMIC_DISPATCH(widen_codes)(w, tile, y);
}

HWY_EXPORT(multiply_codes);
void multiply_codes(const Codes& w, CodeTile tile, const float* x, float* y, bool accumulates) {
  HWY_DYNAMIC_DISPATCH(multiply_codes)(w, tile, x, y, accumulates);
}

}  // namespace taut::cpu::simd
#endif
