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

void expect_valid(const std::vector<Block>& blocks, const Packing& packing) {
  const auto end = [&](size_t i) { return packing.offsets[i] + blocks[i].bytes; };
  for (size_t i = 0; i < blocks.size(); ++i) {
    EXPECT_TRUE(packing.offsets[i] >= 0 && end(i) <= packing.bytes);
    for (size_t j = 0; j < i; ++j) {
      const bool overlap = packing.offsets[i] < end(j) && packing.offsets[j] < end(i);
      EXPECT_FALSE(overlap && meet(blocks[i], blocks[j])) << i << " and " << j;
    }
  }
}

TEST(Pack, AgreesWithBruteForceOnTinyCases) {
  constexpr int cases = 300, times = 8;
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
    expect_valid(blocks, packing);
    const int64_t best = smallest_packing(blocks);
    EXPECT_EQ(packing.bytes, best);
    const std::optional<Packing> found = search_packing(blocks, best, 1'000'000);
    ASSERT_TRUE(found);
    expect_valid(blocks, *found);
    EXPECT_FALSE(search_packing(blocks, best - 1, 1'000'000));
  }
}

TEST(Pack, PutsAShuffledRectangleTogetherAgain) {
  constexpr int64_t height = 10'000;
  int beyond_greedy = 0;
  for (uint32_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    std::vector<Block> blocks = {{height, 0, 199}};
    while (blocks.size() < 100) {
      Block& whole = blocks[random.below(blocks.size())];
      Block part = whole;
      if (random.below(2) == 0) {
        whole.bytes -= part.bytes = random.below(whole.bytes + 1);
      } else if (whole.first < whole.last) {
        part.first = 1 + (whole.last = whole.first + random.below(whole.last - whole.first));
      } else {
        continue;
      }
      blocks.insert(blocks.begin() + random.below(blocks.size()), part);
    }
    const Packing packing = pack(blocks, {.slack = 0});
    expect_valid(blocks, packing);
    EXPECT_EQ(packing.bytes, height) << seed;
    beyond_greedy += pack(blocks, {.effort = 0}).bytes > height;
  }
  EXPECT_GE(beyond_greedy, 3);
}

}  // namespace
}  // namespace taut::memory
