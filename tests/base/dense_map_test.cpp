#include "base/dense_map.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <string>
#include <vector>

namespace taut {
namespace {

struct FewHashes {
  size_t operator()(const std::string& key) const { return key.back() % 3; }
};

template <class Hash>
void expect_like_a_map() {
  std::mt19937 random(1);
  DenseMap<std::string, int, Hash> dense;
  std::map<std::string, int> plain;
  std::vector<std::pair<std::string, int>> in_order;
  for (int step = 0; step < 3000; ++step) {
    const std::string key = std::to_string(random() % 700);
    ASSERT_EQ(dense.contains(key), plain.contains(key));
    if (step % 500 == 499) dense.reserve(random() % 2000);
    if (random() % 2) continue;
    const auto [value, is_new] = dense.insert(key, step);
    ASSERT_EQ(is_new, plain.emplace(key, step).second);
    ASSERT_EQ(value, plain.at(key));
    ASSERT_EQ(&value, &dense.at(key));
    if (is_new) in_order.emplace_back(key, step);
  }
  EXPECT_EQ(std::vector(dense.begin(), dense.end()), in_order);
  EXPECT_THROW(dense.at("700"), std::out_of_range);
}

TEST(DenseMap, FindsWhatAMapDoes) { expect_like_a_map<std::hash<std::string>>(); }
TEST(DenseMap, TellsKeysOfOneHashApart) { expect_like_a_map<FewHashes>(); }

}  // namespace
}  // namespace taut
