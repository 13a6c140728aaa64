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

/// Returns the codes of one vector, from number `lane` of the group that starts at `bytes`.
template <int bits>
HWY_INLINE Floats load_codes(const uint8_t* bytes, size_t lane) {
  if constexpr (bits == 8) {
    const hn::Rebind<uint8_t, Group> group_bytes;
    return hn::ConvertTo(group, hn::PromoteTo(group_ints, hn::LoadU(group_bytes, bytes + lane)));
  } else {
    uint32_t word = 0;
    std::memcpy(&word, bytes, sizeof word);
    const auto shifts = hn::ShiftLeft<2>(hn::Iota(group_words, static_cast<uint32_t>(lane)));
    const auto codes =
        hn::And(hn::Shr(hn::Set(group_words, word), shifts), hn::Set(group_words, 15));
    return hn::ConvertTo(group, hn::BitCast(group_ints, codes));
  }
}

template <int bits>
void widen_tile(const Codes& w, CodeTile tile, Target y) {
  const int64_t first_block = tile.column / w.block, end = tile.column + tile.columns;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t start = (tile.row + row) * w.blocks_per_row;
    const uint8_t* bytes = w.bytes + (start * w.block + tile.column) * bits / 8;
    float* to = y.row(row);
    for (int64_t block = first_block, at = tile.column; at < end; ++block) {
      const Floats zero = hn::Set(group, w.zeros[(start + block) * w.zero_stride] - w.lowest);
      const Floats scale = hn::Set(group, w.scales[start + block]);
      for (const int64_t stop = std::min(end, (block + 1) * w.block); at < stop;
           at += code_group, bytes += bits, to += code_group) {
        for (size_t lane = 0; lane < code_group; lane += hn::Lanes(group)) {
          hn::StoreU(hn::Mul(hn::Sub(load_codes<bits>(bytes, lane), zero), scale), group,
                     to + lane);
        }
      }
    }
  }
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
      const auto zero = [&](int i) HWY_ATTR {
        return hn::Set(group, w.zeros[(starts[i] + block) * w.zero_stride] - w.lowest);
      };
      const Floats zero0 = zero(0), zero1 = zero(1), zero2 = zero(2), zero3 = zero(3);
      Floats part0 = hn::Zero(group), part1 = part0, part2 = part0, part3 = part0;
      for (const int64_t stop = std::min(end, (block + 1) * w.block); at < stop; at += code_group) {
        const uint64_t offset = static_cast<uint64_t>(at) * bits / 8;
        for (size_t lane = 0; lane < code_group; lane += hn::Lanes(group)) {
          const Floats own = hn::LoadU(group, x + (at - tile.column) + lane);
          part0 = hn::MulAdd(hn::Sub(load_codes<bits>(bytes[0] + offset, lane), zero0), own, part0);
          part1 = hn::MulAdd(hn::Sub(load_codes<bits>(bytes[1] + offset, lane), zero1), own, part1);
          part2 = hn::MulAdd(hn::Sub(load_codes<bits>(bytes[2] + offset, lane), zero2), own, part2);
          part3 = hn::MulAdd(hn::Sub(load_codes<bits>(bytes[3] + offset, lane), zero3), own, part3);
        }
      }
      sum0 = hn::MulAdd(part0, hn::Set(group, w.scales[starts[0] + block]), sum0);
      sum1 = hn::MulAdd(part1, hn::Set(group, w.scales[starts[1] + block]), sum1);
      sum2 = hn::MulAdd(part2, hn::Set(group, w.scales[starts[2] + block]), sum2);
      sum3 = hn::MulAdd(part3, hn::Set(group, w.scales[starts[3] + block]), sum3);
    }
    const auto store = [&](int64_t i, Floats sum) HWY_ATTR {
      if (i < tile.rows) y[i] = (accumulates ? y[i] : 0) + hn::GetLane(hn::SumOfLanes(group, sum));
    };
    store(row, sum0), store(row + 1, sum1), store(row + 2, sum2), store(row + 3, sum3);
  }
}

}  // namespace

void widen_codes(const Codes& w, CodeTile tile, Target y) {
  w.bits == 4 ? widen_tile<4>(w, tile, y) : widen_tile<8>(w, tile, y);
}

void multiply_codes(const Codes& w, CodeTile tile, const float* x, float* y, bool accumulates) {
  w.bits == 4 ? multiply_tile<4>(w, tile, x, y, accumulates)
              : multiply_tile<8>(w, tile, x, y, accumulates);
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
