#include "data/shuffle.hpp"

#include <gtest/gtest.h>

#include "ops/random.hpp"

namespace taut {
namespace {

// A checkpoint from within an epoch records only the key, so this order must never change.
TEST(Shuffle, IsFisherYatesAtAnySize) {
  for (const int64_t count : {0, 1, 2, 100, 32767, 32768, 32769, 300'001}) {
    const uint64_t key = 7 + count;
    Ints expected = indices_up_to(count);
    for (uint64_t i = 1; i < expected.size(); ++i)
      std::swap(expected[i], expected[mix_key(key, i) % (i + 1)]);
    const Scratch order = shuffled_order(count, key);
    ASSERT_EQ(order.size(), 8 * count);
    EXPECT_TRUE(order.integers(0, count) == expected) << count;
  }
}

}  // namespace
}  // namespace taut
