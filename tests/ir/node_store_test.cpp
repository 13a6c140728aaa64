#include <gtest/gtest.h>

#include "ir/rewrite.hpp"
#include "ir/verify.hpp"
#include "ops/elementwise.hpp"
#include "ops/markers.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

// Far more kinds of each than the store remembers, so that they displace one another.
TEST(NodeStore, NodesThatShareKeepTheirOwnOpsAndTypes) {
  constexpr int64_t count = 2000;
  Graph graph;
  const Value x = graph.add_input("x", TensorType{DType::f32, {1}});
  Values inputs, stretched;
  for (int64_t i = 0; i < count; ++i) {
    inputs.push_back(graph.add_input("", TensorType{DType::i64, {i % 700}}));
    stretched.push_back(broadcast_to(x, {2 + i % 700}));
  }
  for (int64_t i = 0; i < count; ++i) {
    EXPECT_EQ(inputs[i].defined_by<Input>()->type.shape, Shape{i % 700});
    EXPECT_EQ(stretched[i].defined_by<Broadcast>()->shape, Shape{2 + i % 700});
    EXPECT_EQ(stretched[i].shape(), Shape{2 + i % 700});
  }
  verify(graph);

  const Value first = x + x, second = first + x;
  EXPECT_EQ(first.defined_by<Elementwise>(), second.defined_by<Elementwise>());
  EXPECT_EQ(&first.type(), &second.type());
}

TEST(NodeStore, ARegionAndACopyOutliveTheirGraph) {
  Region region;
  Graph copy;
  {
    Graph graph;
    const OriginScope scope(graph, "a description that is too long to lie within a string");
    Graph inner = graph.new_region();
    const Value x = inner.add_input("x", TensorType{DType::f32, {3}});
    region = finish_region(std::move(inner), {x + x});
    graph.outputs.push_back({"y", graph.add_input("y", TensorType{DType::f32, {2}})});
    copy = editable_copy(graph);
    copy = editable_copy(*region);
  }
  verify(*region);
  region.reset();
  EXPECT_EQ(copy.outputs[0].value.shape(), Shape{3});
  EXPECT_EQ(*copy.outputs[0].value.node().origin,
            "a description that is too long to lie within a string");
}

TEST(Graph, MayHaveFollowsTheNodes) {
  Graph graph;
  const Value x = graph.add_input("x", TensorType{DType::f32, {3}});
  EXPECT_FALSE(Graph().may_have<Input>());
  graph.outputs.push_back({"y", watch(x)});
  EXPECT_TRUE(graph.may_have<Marker>());
  graph.extend(graph.outputs[0].value.node(), Op(StraightThrough{}), {x, x});
  EXPECT_TRUE(copy_of(graph).may_have<StraightThrough>());
  EXPECT_TRUE(graph.may_have<StraightThrough>());
}

}  // namespace
}  // namespace taut
