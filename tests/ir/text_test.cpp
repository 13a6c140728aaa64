#include "ir/text.hpp"

#include <set>

#include "base/elements.hpp"
#include "ir/evaluate.hpp"
#include "ir/verify.hpp"
#include "support/errors.hpp"
#include "support/examples.hpp"
#include "support/graphs.hpp"

namespace taut {
namespace {

TEST(Text, EveryPrimitiveSurvivesARoundTrip) {
  std::set<std::string_view> seen;
  for (const Graph& graph : primitive_examples()) {
    const std::string text = print(graph);
    const Graph again = parse(text);
    verify(again);
    EXPECT_EQ(print(again), text);
    // An attribute that is missing from the text would show only in the results.
    const std::vector<Tensor> inputs = random_inputs(graph);
    EXPECT_TRUE(are_close(evaluate(again, inputs), evaluate(graph, inputs), 0)) << text;
    for (const auto& node : again.nodes()) seen.insert(node->op.name());
  }
  for (const Op& op : all_primitives()) EXPECT_TRUE(seen.contains(op.name())) << op.name();
}

TEST(Text, PrimitivesHaveDistinctNames) {
  std::set<std::string_view> names;
  for (const Op& op : all_primitives()) EXPECT_TRUE(names.insert(op.name()).second) << op.name();
}

TEST(Text, ShowsRegionsStateAndQuotedNames) {
  const std::string text =
      R"(graph(%x: f32[2], weight %"fc/w #1": f32[2], statistic %s: f32[2], optimizer_state %n: i64[]) {
  %y, %"a\"b\\" = map %x, %"fc/w #1" body=graph(%x: f32[], %b: f32[]) {
    %sum = add %x, %b : f32[]
    return %sum, %b
  } : f32[2], f32[2]
  %ok = check_finite %y subject="the loss" : f32[2]
  gate %ok, %y
  update %"fc/w #1" = %y
  update %s = %"a\"b\\"
  return %y as "loss", %n
}
)";
  const Graph graph = parse(text);
  verify(graph);
  EXPECT_EQ(print(graph), text);
  EXPECT_EQ(graph.inputs()[1].name(), "fc/w #1");
  EXPECT_EQ(graph.inputs()[2].defined_by<Input>()->role, Role::statistic);
  EXPECT_EQ(graph.updates[1].value.name(), "a\"b\\");
  EXPECT_EQ(graph.outputs[0].name, "loss");
}

TEST(Text, GivesRepeatedAndMissingNamesNumbers) {
  Graph graph;
  const Value x = graph.add_input("x", TensorType{}), negated = -x;
  negated.suggest_name("x");
  graph.outputs = {{"", exp(negated)}};
  EXPECT_EQ(print(graph), R"(graph(%x: f32[]) {
  %x.0 = neg %x : f32[]
  %1 = exp %x.0 : f32[]
  return %1
}
)");
}

TEST(Text, ReadsDiagnosticsAndOpsBetweenRanks) {
  const std::string text = R"(graph(%x: f32[2], %stop: bool[], %t: i64[]) {
  %y = print %x title="x" prints_gradient=true : f32[2]
  %go = abort %stop subject="guard" : bool[]
  %t1, %other = exchange %t, %go, %y, %x peer=1 sent=1 : i64[], f32[2]
  %t2 = verdict %t1 : i64[]
  %t3, %buffer = start_collective %t2, %other kind=2 ranks=[0,1,2] : i64[], f32[3,2]
  %t4, %all = finish_collective %t3, %t3, %buffer row=-1 : i64[], f32[3,2]
  return %all
}
)";
  EXPECT_EQ(print(parse(text)), text);
}

TEST(Text, SkipsComments) {
  EXPECT_EQ(print(parse("# first\ngraph( ) { # \"second\n return } # last")),
            "graph() {\n  return\n}\n");
}

TEST(Text, KeepsTheBitsOfConstants) {
  const Tensor reals({8}, std::vector<double>{0.1, -0.0, 1e-42, 3.4e38, 5e-324, INFINITY, NAN, -7});
  const Tensor integers({4}, Ints{INT64_MIN, INT64_MAX, (1LL << 53) + 1, 0});
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    const auto dtype = static_cast<DType>(i);
    const Tensor value = cast(is_float(dtype) ? reals : integers, dtype);
    Graph graph;
    graph.outputs = {{"", constant(graph, value)}};
    EXPECT_TRUE(identical(evaluate(parse(print(graph)), {})[0], value)) << print(graph);
  }
}

TEST(Parser, NamesTheFaultAndItsLine) {
  const std::pair<std::string, std::string_view> cases[] = {
      {"%y = neg %z : f32[2]", "%z is not defined"},
      {"%x = neg %x : f32[2]", "%x is defined twice"},
      {"%y = negate %x : f32[2]", "there is no primitive \"negate\""},
      {"%y = softmax %x axes=0 : f32[2]", "softmax has no attribute \"axes\""},
      {"%y = softmax %x axis=one : f32[2]", "\"one\" is not a valid number"},
      {"%y = softmax %x axis=9999999999 : f32[2]", "is not a valid number"},
      {"%y = softmax %x axis=1 : f32[2]", "f32[2] has no axis 1"},
      {"%y = softmax %x, %x : f32[2]", "softmax takes 1 operands, not 2"},
      {"%y = marker %x stops_gradient=1 : f32[2]", "expected true or false"},
      {"%y = neg %x : f32[3]", "%y is f32[2], not f32[3]"},
      {"%y = neg %x : float[2]", "\"float\" is not an element type"},
      {"%y, %z = neg %x : f32[2], f32[2]", "neg has 1 results"},
      {"%y neg %x : f32[2]", "expected \"=\" before \"neg"},
      {"%y = constant value=f32[2]{1} : f32[2]", "f32[2] needs 2 elements"},
      {"%y = constant value=f32[2]{1,2,3} : f32[2]", "f32[2] has only 2 elements"},
      {"%y = constant value=f32[9999999999]{1} : f32[2]", "needs 9999999999 elements"},
      {"%y = call %x : f32[2]", "the body is missing"},
      {"%y = call body=graph() { return %x } : f32[2]", "%x is not defined"},
      {"%\"y = neg %x : f32[2]", "expected a closing quote"},
      {"%y = slice %x starts=[0] steps=[1] shape=[-9223372036854775808] : f32[2]", "negative"},
      {"%y = sum_pool_gradient %x size=[1] strides=[1] dilations=[1] pads_before=[1] "
       "pads_after=[1] shape=[1,1,9223372036854775807] : f32[2]",
       "too many elements"},
      {"%y = fused %x head=graph(%a: f32[2]) { %b = neg %a : f32[2] return } : f32[2]",
       "the head has no result"},
      {"%y = exchange %x sent=3 : f32[2]", "the exchange lacks operands"},
      {"%y = verdict : f32[2]", "a verdict needs a token"},
      {"return %x } graph", "there is more text after the graph"},
  };
  for (const auto& each : cases) {
    EXPECT_ERROR(ModelError, parse("graph(%x: f32[2]) {\n" + each.first + " return }"),
                 "line 2: ", each.second);
  }
}

TEST(Parser, CountsACellsInputsBeforeItListsThem) {
  EXPECT_ERROR(ModelError,
               parse(R"(graph(%a: f32[1,1,1000000000000], %w: f32[1000000000000,1], %h: f32[1,1]) {
                 %y = recurrence %a, %w, %h cell=graph() { return } : f32[] return })"),
               "the cell must have 1000000000001 inputs");
}

TEST(Parser, RefusesEveryCutText) {
  const std::string text = print(primitive_examples()[0]);
  for (size_t size = 0; size < text.rfind('}'); ++size) {
    EXPECT_ERROR(ModelError, parse(text.substr(0, size)), "line ");
  }
}

TEST(Parser, RefusesEndlessNesting) {
  std::string text;
  for (int i = 0; i < 100'000; ++i) text += "graph() { %y = call body=";
  EXPECT_ERROR(ModelError, parse(text), "regions are nested more than 64 deep");
}

}  // namespace
}  // namespace taut
