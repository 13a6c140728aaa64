#include "support/regions.hpp"

#include "ir/evaluate.hpp"
#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

void expect_same_results(Graph& graph, const std::function<void(Graph&)>& pass) {
  const std::vector<Tensor> inputs = random_inputs(graph), expected = evaluate(graph, inputs);
  pass(graph);
  verify(graph);
  remove_dead_code(graph);
  EXPECT_TRUE(are_close(evaluate(graph, inputs), expected, 1e-6));
}

Graph calling(const Region& body) {
  return graph_of(types_of(body->inputs()),
                  [&](const Values& x) { return call(x[0].graph(), body, x); });
}

TEST(RunEverywhere, VisitsASharedRegionOnceAndLeavesMapsAlone) {
  Graph graph = calling(nest(60, 1));
  int visits = 0;
  expect_same_results(graph, [&](Graph& outermost) {
    run_everywhere(outermost, [&](Graph& each) {
      ++visits;
      return fuse_elementwise(each);
    });
  });
  EXPECT_EQ(visits, 62);
  const Graph* level = nodes_of<Call>(graph)[0]->op.as<Call>()->body.get();
  for (int i = 0; i < 60; ++i) {
    const If& branch = *nodes_of<If>(*level).at(0)->op.as<If>();
    ASSERT_EQ(branch.then_body, branch.else_body);
    level = branch.then_body.get();
  }
  EXPECT_EQ(nodes_of<Map>(*level).size(), 1);
}

TEST(RunEverywhere, InlinesTheCallsInALoop) {
  Graph graph = calling(nest(1));
  expect_same_results(graph, [](Graph& outermost) { run_everywhere(outermost, inline_calls); });
  EXPECT_TRUE(nodes_of<Call>(*nodes_of<Loop>(graph).at(0)->op.as<Loop>()->body).empty());
}

TEST(FoldConstants, TakesNestedBranchesOnAConstant) {
  Graph graph = graph_of(parse_types("f32[2] f32[2]"), [](const Values& x) {
    const Region body = nest(30, 1);
    return emit_all(If{body, body}, {logical_not(flag(x[0], 0)), flag(x[0], 0), x[0], x[1]});
  });
  expect_same_results(graph, fold_constants);
  EXPECT_TRUE(nodes_of<If>(graph).empty());
}

TEST(FoldConstants, LeavesAFailingCheckForTheRunThatReachesIt) {
  Graph graph = graph_of(parse_types("f32[2]"), [](const Values& x) {
    const auto out_of_range =
        FORMULA(gather(x[0], check_index(full(x[0].graph(), {DType::i64, {2}}, 7), 2), 0));
    return if_of(less(sum_to(x[0], {}), 100), x, FORMULA(x[0]), out_of_range);
  });
  expect_same_results(graph, [](Graph& outermost) { run_everywhere(outermost, fold_constants); });
}

TEST(SinkConstants, MovesCapturedConstantsButNotCarriedOnesOrThoseOfCalls) {
  Graph graph = graph_of(parse_types("f32[2]"), [](const Values& x) {
    const Value two = full_like(x[0], 2);
    const Value y = loop_of(3, {two}, {two, x[0]}, FORMULA(x[1], x[2] * x[3] + x[4]))[0];
    return call_of({y, two}, FORMULA(x[0] * x[1]));
  });
  expect_same_results(graph, sink_constants);
  EXPECT_EQ(nodes_of<Loop>(graph)[0]->operands.size(), 4);
  EXPECT_EQ(nodes_of<Call>(graph)[0]->operands.size(), 2);
}

TEST(SinkConstants, ReachesTheBottomOfSharedRegions) {
  Graph graph = graph_of(parse_types("bool[] f32[2]"), [](const Values& x) {
    const Region body = nest(60, 1);
    return emit_all(If{body, body}, {x[0], x[0], x[1], full_like(x[1], 3)});
  });
  expect_same_results(graph, sink_constants);
  const Graph* level = &graph;
  for (int i = 0; i <= 60; ++i) level = nodes_of<If>(*level).at(0)->op.as<If>()->else_body.get();
  EXPECT_EQ(nodes_of<Constant>(*level).size(), 1);
}

TEST(RegionEquality, IgnoresNamesButNothingElse) {
  const auto op_of = [](const std::string& text) {
    return Op(Call{std::make_shared<Graph>(parse(text))});
  };
  const Op op = op_of("graph(%a: f32[], %b: f32[]) { %c = sub %a, %b : f32[] return %c }");
  const Op renamed =
      op_of("graph \"g\"(%x: f32[], %y: f32[]) { %z = sub %x, %y : f32[] return %z }");
  EXPECT_EQ(op, renamed);
  EXPECT_EQ(op.hash(), renamed.hash());
  for (const char* other : {"graph(%a: f32[], %b: f32[]) { %c = sub %b, %a : f32[] return %c }",
                            "graph(%a: f32[], %b: f32[]) { %c = add %a, %b : f32[] return %c }",
                            "graph(%a: f64[], %b: f64[]) { %c = sub %a, %b : f64[] return %c }",
                            "graph(%a: f32[], %b: f32[]) { %c = sub %a, %b : f32[] return %a }"}) {
    EXPECT_NE(op, op_of(other)) << other;
  }
}

TEST(RegionEquality, IsCheapForDeepSharedRegions) {
  const Op first(Call{nest(60, 1)}), second(Call{nest(60, 1)});
  EXPECT_EQ(first, second);
  EXPECT_EQ(first.hash(), second.hash());
  EXPECT_NE(first, Op(Call{nest(59, 1)}));
}

}  // namespace
}  // namespace taut
