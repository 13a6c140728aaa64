#include "ir/verify.hpp"

#include "support/errors.hpp"
#include "support/graphs.hpp"

namespace taut {
namespace {

/// A sound graph, for each test to damage.
class Verifier : public testing::Test {
 protected:
  void SetUp() override { verify(graph); }
  Node& node(size_t position) { return *graph.nodes()[position]; }

  Graph graph = parse(R"(
    graph(%x: f32[2], weight %w: f32[2], statistic %s: f32[3]) {
      %a = add %x, %w : f32[2]
      %b = neg %a : f32[2]
      update %w = %b
      return %b
    })");
  Graph other = parse("graph(%x: f32[2]) { return }");
};

TEST_F(Verifier, AnOperandThatComesLater) {
  node(3).operands[0] = node(4).result();
  EXPECT_ERROR(Error, verify(graph), "node 3 (add)", "not defined before it");
}

TEST_F(Verifier, AnOperandThatIsForeignNullOrNoResult) {
  for (const Value operand : {other.inputs()[0], Value(), node(3).result(1)}) {
    node(4).operands[0] = operand;
    EXPECT_ERROR(Error, verify(graph), "node 4 (neg)", "not defined before it");
  }
}

TEST_F(Verifier, AMisplacedNode) {
  node(4).position = 2;
  EXPECT_ERROR(Error, verify(graph), "node 4 (neg) is misplaced");
}

TEST_F(Verifier, AWrongType) {
  node(3).types = SharedTypes({{DType::f64, node(3).types[0].shape}});
  EXPECT_ERROR(Error, verify(graph), "node 3 (add) has other types");
}

TEST_F(Verifier, OperandsThatTheTypeRuleRefuses) {
  node(3).operands[1] = graph.inputs()[2];
  EXPECT_ERROR(Error, verify(graph), "node 3 (add)", "f32[3]");
}

TEST_F(Verifier, AnInputThatIsNotListed) {
  graph.add(Op(Input{}), {});
  EXPECT_ERROR(Error, verify(graph), "lists 3 inputs, but has 4");
}

TEST_F(Verifier, AForeignOutput) {
  graph.outputs[0].value = other.inputs()[0];
  EXPECT_ERROR(Error, verify(graph), "a result is not defined");
}

TEST_F(Verifier, AForeignGate) {
  graph.gates = other.inputs();
  EXPECT_ERROR(Error, verify(graph), "a result is not defined");
}

TEST_F(Verifier, StateWithOneNameTwice) {
  graph.add_input("w", TensorType{}, Role::optimizer_state);
  EXPECT_ERROR(Error, verify(graph), "two pieces of state are named \"w\"");
}

TEST_F(Verifier, AnUpdateOfWhatIsNotState) {
  for (const Value target : {graph.inputs()[0], node(3).result()}) {
    graph.updates[0].state = target;
    EXPECT_ERROR(Error, verify(graph), target.name(), "is updated, but is not state");
  }
}

TEST_F(Verifier, AnUpdateOfAnotherGraphsState) {
  graph.updates[0].state = other.add_input("v", TensorType{DType::f32, {2}}, Role::weight);
  EXPECT_ERROR(Error, verify(graph), "not defined");
}

TEST_F(Verifier, TwoUpdatesOfOneState) {
  graph.updates.push_back(graph.updates[0]);
  EXPECT_ERROR(Error, verify(graph), "\"w\" is updated twice");
}

TEST_F(Verifier, AnUpdateOfAnotherType) {
  graph.updates[0].state = graph.inputs()[2];
  EXPECT_ERROR(Error, verify(graph), "\"s\" is f32[3], but its update is f32[2]");
}

TEST_F(Verifier, ARegionWithStateOrGates) {
  for (const std::string body :
       {"graph(weight %v: f32[2]) { update %v = %v return %v }",
        "graph(weight %v: f32[2]) { return %v }", "graph(%v: f32[2]) { gate %v return %v }"}) {
    const Graph caller =
        parse("graph(%x: f32[2]) { %y = call %x body=" + body + ": f32[2] return }");
    EXPECT_ERROR(Error, verify(caller), "the region of call has state") << body;
  }
}

TEST_F(Verifier, AFaultInsideARegion) {
  const auto body = std::make_shared<Graph>(graph_of({{DType::f32, {2}}}, FORMULA(exp(-x[0]))));
  call(graph, body, {graph.inputs()[0]});
  body->nodes()[1]->types = SharedTypes({{DType::f32, {3}}});
  EXPECT_ERROR(Error, verify(graph), "node 1 (neg) has other types");
}

}  // namespace
}  // namespace taut
