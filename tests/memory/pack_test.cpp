#include "memory/pack.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace taut::memory {
namespace {

class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}
  int below(size_t count) { return static_cast<int>(engine_() % count); }

 private:
  std::mt19937 engine_;
};

bool meet(const Block& a, const Block& b) { return a.first <= b.last && b.first <= a.last; }

// Some best packing has each block resting on those below it, so trying every order finds it.
int64_t smallest_packing(const std::vector<Block>& blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  int64_t best = INT64_MAX;
  do {
    std::vector<int64_t> tops(blocks.size());
    for (const size_t i : order) {
      int64_t offset = 0;
      for (size_t j = 0; j < blocks.size(); ++j) {
        if (meet(blocks[i], blocks[j])) offset = std::max(offset, tops[j]);
      }
      tops[i] = offset + blocks[i].bytes;
    }
    best = std::min(best, *std::max_element(tops.begin(), tops.end()));
  } while (std::next_permutation(order.begin(), order.end()));
  return best;
}

TEST(Pack, AgreesWithBruteForceOnTinyCases) {
  constexpr int cases = 300, times = 8;
  int optimal = 0;
  for (uint32_t seed = 0; seed < cases; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    std::vector<Block> blocks(3 + random.below(4));
    std::vector<int64_t> live(times);
    for (Block& block : blocks) {
      const int first = random.below(times - 2);
      block = {1 + random.below(9), first, first + random.below(3)};
      for (int time = first; time <= block.last; ++time) live[time] += block.bytes;
    }
    EXPECT_EQ(peak_bytes(blocks), *std::max_element(live.begin(), live.end()));

    const Packing packing = pack(blocks);
    const auto end = [&](size_t i) { return packing.offsets[i] + blocks[i].bytes; };
    for (size_t i = 0; i < blocks.size(); ++i) {
      EXPECT_TRUE(packing.offsets[i] >= 0 && end(i) <= packing.bytes);
      for (size_t j = 0; j < i; ++j) {
        const bool overlap = packing.offsets[i] < end(j) && packing.offsets[j] < end(i);
        EXPECT_FALSE(overlap && meet(blocks[i], blocks[j])) << i << " and " << j;
      }
    }
    const int64_t best = smallest_packing(blocks);
    EXPECT_GE(packing.bytes, best);
    optimal += packing.bytes == best;
  }
  EXPECT_GE(optimal, cases * 95 / 100);
}

}  // namespace
}  // namespace taut::memory
