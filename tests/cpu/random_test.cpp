// The vector loops for random numbers. The oracle is Random123's scalar Philox, bit for bit.

#include "cpu/simd/random.hpp"

#include <array>

#include "cpu/targets.hpp"
#include "kernels/matching.hpp"
#include "support/guarded.hpp"

namespace taut::cpu {
namespace {

TEST(VectorDraws, AreTheScalarOnes) {
  for_each_seed(200, [](std::mt19937& random) {
    const auto below = [&](int64_t count) { return random_below(count, random); };
    const uint64_t key = mix_key(random(), 0);
    // The counter's low word overflows at the index 2^34.
    const int64_t first = (below(3) << 34) + (below(2) << 50) + 100 - below(200);
    const simd::Draws draws = {key, std::abs(first), below(2) == 0 ? below(70) : below(1200)};
    std::vector<float> numbers(draws.count + 1, -1);
    draw_uniform(key, draws.first, std::span(numbers).first(draws.count));
    // One number is equal to the threshold. The last element of each array must stay as it is.
    const float threshold = numbers[below(draws.count + 1)];

    for_each_target([&](const char* target) {
      std::vector<float> found(numbers.size(), -1), gains(numbers.size(), 2),
          tile(draws.count + simd::draw_slack);
      std::array<bool, 1201> flags = {};
      flags[draws.count] = true;
      simd::draw_numbers(draws, found.data());
      simd::draw_flags(draws, threshold, flags.data());
      simd::draw_tile(key, {&draws.first, 1}, draws.count, {tile.data(), 0});
      simd::drop_tile({tile.data(), 0}, {&draws.first, 1}, draws.count, threshold, 1.25F,
                      {gains.data(), 0});
      ASSERT_EQ(found, numbers) << target;
      for (int64_t i = 0; i < draws.count; ++i) {
        ASSERT_EQ(flags[i], numbers[i] >= threshold) << target;
        ASSERT_EQ(gains[i], numbers[i] >= threshold ? 2.5F : 0) << target;
      }
      EXPECT_TRUE(flags[draws.count] && gains.back() == 2) << target;
    });
  });
}

}  // namespace
}  // namespace taut::cpu
