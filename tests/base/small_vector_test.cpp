#include "base/small_vector.hpp"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

namespace taut {
namespace {

// Too long to lie within a string, so that a sanitizer sees each one that is lost or freed twice.
std::string word(size_t number) { return std::string(32, 'w') + std::to_string(number); }

/// One of the changes that both kinds of vector offer, chosen by `kind`.
template <class Vector>
void change(Vector& items, size_t kind, size_t number) {
  const auto at = items.begin() + static_cast<ptrdiff_t>(number % (items.size() + 1));
  const std::vector<std::string> more(number % 4, word(number));
  switch (kind) {
    case 0: items.push_back(word(number)); break;
    case 1: items.push_back(items.empty() ? word(number) : items.front()); break;
    case 2: items.insert(at, word(number)); break;
    case 3: items.insert(at, more.begin(), more.end()); break;
    case 4: items.erase(at, items.end()); break;
    case 5: items.erase(items.begin(), at); break;
    case 6: items.resize(number % 7, word(number)); break;
    case 7: erase_if(items, [](const std::string& item) { return item.back() < '5'; }); break;
    case 8: items = Vector(items); break;
    case 9: items = Vector(more.begin(), more.end()); break;
    default: items = Vector(std::move(items));
  }
}

TEST(SmallVector, ChangesAsAVectorDoes) {
  std::mt19937 random(1);
  SmallVector<std::string, 3> small;
  std::vector<std::string> plain;
  for (int step = 0; step < 5000; ++step) {
    const size_t kind = random() % 11, number = random();
    change(small, kind, number);
    change(plain, kind, number);
    ASSERT_EQ(std::vector(small.begin(), small.end()), plain) << "change " << kind;
  }
}

TEST(SmallVector, HoldsAFewElementsWithinItself) {
  SmallVector<int, 2> items = {1, 2};
  const auto is_within = [&] {
    const std::less<const void*> before;
    return before(&items, items.data()) && before(items.data(), &items + 1);
  };
  EXPECT_TRUE(is_within());
  items.push_back(3);
  EXPECT_FALSE(is_within());
}

}  // namespace
}  // namespace taut
