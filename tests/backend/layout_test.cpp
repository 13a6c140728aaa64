#include "backend/layout.hpp"

#include "base/elements.hpp"
#include "base/strides.hpp"
#include "ir/evaluate.hpp"
#include "ir/text.hpp"
#include "support/graphs.hpp"
#include "support/random_graphs.hpp"

namespace taut {
namespace {

Ints offsets_of(const Shape& shape, const View& view) {
  Ints offsets;
  for_each_offset(shape, view.strides, view.offset,
                  [&](int64_t, int64_t offset) { offsets.push_back(offset); });
  return offsets;
}

/// Whether any strides give these offsets. Only those of the first step along each axis can.
bool are_strided(const Shape& shape, const Ints& offsets) {
  View view = {offsets[0], row_major_strides(shape)};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    view.strides[axis] = shape[axis] == 1 ? 0 : offsets[view.strides[axis]] - offsets[0];
  }
  return offsets_of(shape, view) == offsets;
}

TEST(ViewThrough, FindsTheOffsetsOfRandomChainsWheneverStridesCan) {
  int refused = 0;
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    Graph graph;
    // Each element holds its own offset, so the reference evaluation gives the true ones.
    Value x = constant(graph, Tensor({4, 3, 6}, indices_up_to(72)));
    View view = {0, row_major_strides(x.shape())};
    Evaluator value_of(nullptr);
    for (int length = 0; length < 6; ++length) {
      const Value y = random_view(x, random);
      if (y == x) continue;
      const Ints offsets = to_ints(value_of(y));
      const std::optional<View> next = view_through(y.node().op, x.shape(), view);
      ASSERT_EQ(next.has_value(), are_strided(y.shape(), offsets)) << print(graph);
      refused += !next;
      if (!next) continue;
      ASSERT_EQ(offsets_of(y.shape(), *next), offsets) << print(graph);
      x = y;
      view = *next;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(Layout, StridesOfAxesOfSizeOneMeanNothing) {
  EXPECT_TRUE(is_row_major({2, 1, 3}, {3, 99, 1}));
  EXPECT_FALSE(is_row_major({2, 1, 3}, {1, 3, 2}));
  EXPECT_TRUE(same_strides({2, 0}, {5, 1}, {1, 2}));
}

TEST(Layout, OrdersAxesByTheSizeOfTheirStrides) {
  EXPECT_EQ(axis_order({2, 3, 4}, {1, -8, 2}), (Ints{1, 2, 0}));
  EXPECT_EQ(axis_order({2, 3, 4}, {1, 0, 2}), (Ints{2, 1, 0}));
  EXPECT_EQ(dense_like({2, 3, 4}, {2, -40, 5}), (Ints{1, 8, 2}));
  EXPECT_EQ(dense_like({2, 3, 4}, {12, 4, 1}, {0}), (Ints{1, 8, 2}));
  EXPECT_EQ(channels_last_strides({2, 3, 4, 5}), (Ints{60, 1, 15, 3}));
}

}  // namespace
}  // namespace taut
