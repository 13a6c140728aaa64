#include "cpu/simd/random.hpp"

#include <algorithm>

#include "ops/random.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/random.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE void draw_blocks(uint64_t key, int64_t first, int64_t count, float* y) {
  draw_uniform(key, 4 * first, {y, static_cast<size_t>(4 * count)});
}

#else

/// Philox4x32-10 makes a block of four numbers of each counter. This writes `count` blocks from the
/// counter `first` on, and goes on to the end of a pair of vectors.
///
/// Each word of a block lies in the low half of a 64-bit lane, where the widening product reads it.
/// The high halves hold leftovers that nothing reads.
HWY_INLINE void draw_blocks(uint64_t key, int64_t first, int64_t count, float* y) {
  const hn::ScalableTag<uint64_t> wide;
  const hn::RebindToUnsigned<D> words;
  using Wide = hn::Vec<decltype(wide)>;
  const auto times = [&](Wide x, uint32_t factor) HWY_ATTR {
    return hn::MulEven(hn::BitCast(words, x), hn::Set(words, factor));
  };
  const auto two_numbers = [&](Wide low, Wide high) HWY_ATTR {
    const auto bits =
        hn::OddEven(hn::BitCast(words, hn::ShiftLeft<32>(high)), hn::BitCast(words, low));
    const auto top = hn::BitCast(hn::RebindToSigned<D>(), hn::ShiftRight<8>(bits));
    return hn::BitCast(wide, hn::Mul(hn::ConvertTo(d, top), splat(0x1p-24F)));
  };
  const int64_t step = lanes() / 2;
  const Wide offsets = hn::Iota(wide, 0);
  for (int64_t block = 0; block < count; block += step) {
    Wide x0 = hn::Add(offsets, hn::Set(wide, first + block)), x1 = hn::ShiftRight<32>(x0);
    Wide x2 = hn::Zero(wide), x3 = x2;
    HWY_UNROLL(10)
    for (uint64_t round = 0; round < 10; ++round) {
      const Wide a = times(x0, 0xD2511F53), b = times(x2, 0xCD9E8D57);
      x0 = hn::Xor(hn::ShiftRight<32>(b), hn::Xor(x1, hn::Set(wide, key + round * 0x9E3779B9)));
      x2 = hn::Xor(hn::ShiftRight<32>(a),
                   hn::Xor(x3, hn::Set(wide, (key >> 32) + round * 0xBB67AE85)));
      x1 = b;
      x3 = a;
    }
    hn::StoreInterleaved2(two_numbers(x0, x1), two_numbers(x2, x3), wide,
                          reinterpret_cast<uint64_t*>(y + 4 * block));
  }
}

#endif

/// Calls use(numbers, count, how many came before) for one chunk of the draws after another.
template <class Use>
HWY_INLINE void for_each_chunk(Draws draws, const Use& use) {
  constexpr int64_t chunk = 512;
  alignas(64) std::array<float, chunk + 2 * hn::MaxLanes(d)> numbers;
  for (int64_t done = 0; done < draws.count;) {
    const int64_t first = draws.first + done, lead = first % 4;
    const int64_t count = std::min(chunk - lead, draws.count - done);
    draw_blocks(draws.key, first / 4, (lead + count + 3) / 4, numbers.data());
    use(numbers.data() + lead, count, done);
    done += count;
  }
}

}  // namespace

void draw_numbers(Draws draws, float* y) {
  for_each_chunk(draws, [=](const float* numbers, int64_t count, int64_t done)
                            HWY_ATTR { std::copy_n(numbers, count, y + done); });
}

void draw_flags(Draws draws, float threshold, bool* y) {
  const hn::Rebind<uint8_t, D> bytes;
  const hn::RebindToSigned<D> integers;
  for_each_chunk(draws, [=](const float* numbers, int64_t count, int64_t done) HWY_ATTR {
    int64_t i = 0;
    for (; i + lanes() <= count; i += lanes()) {
      const auto is_kept =
          hn::RebindMask(integers, hn::Ge(Whole{i}.load(numbers), splat(threshold)));
      hn::StoreU(hn::DemoteTo(bytes, hn::IfThenElseZero(is_kept, hn::Set(integers, 1))), bytes,
                 reinterpret_cast<uint8_t*>(y + done + i));
    }
    for (; i < count; ++i) y[done + i] = numbers[i] >= threshold;
  });
}

void draw_tile(uint64_t key, std::span<const int64_t> firsts, int64_t columns, Target y) {
  for (const int64_t first : firsts) {
    draw_blocks(key, first / 4, (first % 4 + columns + 3) / 4, y.data);
    y = y.from(1);
  }
}

void drop_tile(Source numbers, std::span<const int64_t> firsts, int64_t columns, float threshold,
               float gain, Target x) {
  for (int64_t row = 0; row < std::ssize(firsts); ++row) {
    const float* const own = numbers.row(row) + firsts[row] % 4;
    for_each_vector(columns, [=, to = x.row(row)](auto part) HWY_ATTR {
      const V factor = hn::IfThenElseZero(hn::Ge(part.load(own), splat(threshold)), splat(gain));
      part.store(hn::Mul(part.load(to), factor), to);
    });
  }
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(draw_numbers);
void draw_numbers(Draws draws, float* y) { HWY_DYNAMIC_DISPATCH(draw_numbers)(draws, y); }

HWY_EXPORT(draw_flags);
void draw_flags(Draws draws, float threshold, bool* y) {
  HWY_DYNAMIC_DISPATCH(draw_flags)(draws, threshold, y);
}

HWY_EXPORT(draw_tile);
void draw_tile(uint64_t key, std::span<const int64_t> firsts, int64_t columns, Target y) {
  HWY_DYNAMIC_DISPATCH(draw_tile)(key, firsts, columns, y);
}

HWY_EXPORT(drop_tile);
void drop_tile(Source numbers, std::span<const int64_t> firsts, int64_t columns, float threshold,
               float gain, Target x) {
  HWY_DYNAMIC_DISPATCH(drop_tile)(numbers, firsts, columns, threshold, gain, x);
}

}  // namespace taut::cpu::simd
#endif
