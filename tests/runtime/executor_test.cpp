#include "ir/text.hpp"
#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/random_graphs.hpp"
#include "support/runner.hpp"
#include "train/autodiff.hpp"
#include "train/gate.hpp"
#include "train/optimizer.hpp"

namespace taut {
namespace {

void expect_reference_results(const Graph& graph, double tolerance) {
  Runner runner(graph);
  // The second run shows whether the first damaged a constant.
  for (const uint32_t seed : {1, 2}) {
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    ASSERT_TRUE(are_close(runner.run(inputs), outputs_and_state(graph, inputs), tolerance))
        << print(graph);
  }
}

TEST(Executor, RunsRandomGraphsThatNoPassHasTidied) {
  for (uint32_t seed = 1000; seed < 1200 && !HasFailure(); ++seed) {
    expect_reference_results(random_graph(seed), 1e-5);
  }
}

TEST(Executor, UpdatesSeeOnlyTheOldState) {
  for (const std::string body : {
           "update %a = %b update %b = %a return %a, %b",
           "update %a = %b update %b = %c update %c = %a return",
           "update %a = %a update %b = %a update %c = %x return %c",
           "%t = transpose %a perm=[1,0] : T update %a = %t return %t",
           "%t = transpose %a perm=[1,0] : T %y = add %a, %t : T update %a = %y return",
           "%y = add %a, %b : T %z = sub %a, %b : T update %a = %y update %b = %z return",
           "%y = neg %b : T %z = neg %a : T update %a = %y update %b = %z return",
           "%y = neg %a : T %z = mul %a, %x : T update %a = %y return %z, %a",
           "%y = neg %a : T %z = mul %a, %y : T update %a = %y update %b = %y return %z",
           "%y = matmul %a, %a : T update %a = %y return",
           "%r = slice %a starts=[0,0] steps=[1,1] shape=[1,32] : f32[1,32] "
           "%s = broadcast %r shape=[32,32] : T %y = sub %a, %s : T update %a = %y return %r",
           "%y, %z = map %a, %b body=graph(%p: f32[], %q: f32[]) { %s = add %p, %q : f32[] "
           "%d = sub %p, %q : f32[] return %s, %d } : T, T update %a = %z update %b = %y return",
           "%n = constant value=f32[]{3} : f32[] %y = broadcast %n shape=[32,32] : T "
           "update %a = %y return %a, %n, %y",
       }) {
    std::string text = "graph(%x: T, weight %a: T, weight %b: T, statistic %c: T) {" + body + "}";
    while (text.find('T') != std::string::npos) text.replace(text.find('T'), 1, "f32[32,32]");
    expect_reference_results(parse(text), 1e-6);
  }
}

TEST(Executor, RunsEmptyTensorsAndCalls) {
  expect_reference_results(parse(R"(
    graph(%none: f32[2,0], %x: f32[2,3], weight %w: f32[2,0]) {
      %a = add %none, %w : f32[2,0]
      %zeros = reduce_sum %a axes=[1] : f32[2,1]
      %b = concat %a, %x, %zeros axis=1 : f32[2,4]
      %c = call %b body=graph(%p: f32[2,4]) {
        %q = transpose %p perm=[1,0] : f32[4,2]
        return %q
      } : f32[4,2]
      update %w = %a
      return %a, %c, %x, %c
    })"),
                           0);
}

TEST(Plan, CountsBytesByKind) {
  const Runner runner(parse(R"(
    graph(%x: f32[4,16], weight %w: f32[16,16], statistic %s: f32[16], optimizer_state %n: i64[]) {
      %y = matmul %x, %w : f32[4,16]
      %k = constant value=f32[2]{1,2} : f32[2]
      return %y, %k
    })"));
  const Plan& plan = runner.plan();
  EXPECT_EQ(plan.weight_bytes, 1024);
  EXPECT_EQ(plan.state_bytes, 72);
  EXPECT_EQ(plan.constant_bytes, 64);
  EXPECT_GE(plan.lower_bound_bytes, 512);
  EXPECT_EQ(plan.total_bytes, 1024 + 72 + 64 + plan.arena_bytes);
  EXPECT_EQ(plan.flops, 2 * 4 * 16 * 16);
}

TEST(Plan, ViewsCostNothingAndAChainRunsInPlace) {
  constexpr int64_t bytes = 1 << 20;
  const Runner runner(graph_of(parse_types("f32[512,512]"), [](const Values& x) {
    const Value y = tanh(transpose_matrices(exp(reshape(x[0], {256, 1024}))));
    return Values{softmax(transpose_matrices(y), 1)};
  }));
  EXPECT_EQ(runner.plan().steps, 3);
  EXPECT_LT(runner.plan().arena_bytes, bytes + bytes / 8);
}

/// Inputs: x, labels, the indices of a fetch that the loss does not need, then the rest.
Graph mlp_step(int layers, int64_t width, int64_t fetched_columns) {
  Graph graph;
  Value y = graph.add_input("x", TensorType{DType::f32, {2, width}});
  const Value labels = graph.add_input("labels", TensorType{DType::i64, {2}});
  const Value picks = graph.add_input("picks", TensorType{DType::i64, {1}});
  Values weights;
  for (int i = 0; i < layers; ++i) {
    weights.push_back(
        graph.add_input(fmt::format("w{}", i), {DType::f32, {width, width}}, Role::weight));
    y = tanh(matmul(y, weights.back()));
  }
  const Value loss = cross_entropy(y, labels, {}).mean();
  const Gradients gradients = differentiate(loss, weights);
  std::vector<TrainedWeight> trained;
  UpdatePlan plan = {.cohorts = {Settings(SGD{.momentum = 0.9})}};
  for (int i = 0; i < layers; ++i) {
    trained.push_back({weights[i], gradients[i]});
    plan.weights[weights[i].name()] = {};
  }
  add_optimizer(graph, plan, trained);
  const Value fetched = gather(y, check_index(broadcast_to(picks, {fetched_columns}), width), 1);
  graph.outputs = {{"loss", loss}, {"fetched", fetched}};
  add_gate(graph, loss);
  return graph;
}

TEST(Plan, NeverHoldsAllGradientsAtOnce) {
  constexpr int layers = 32;
  const Runner runner(mlp_step(layers, 256, 1));
  EXPECT_EQ(runner.plan().weight_bytes, layers * 256 * 256 * 4);
  EXPECT_LT(runner.plan().arena_bytes, runner.plan().weight_bytes / 8);
}

TEST(Gate, ARefusedStepChangesNoState) {
  // The fetch is last and large, so that only the gate can make its check precede the updates.
  const Graph graph = mlp_step(3, 8, 1000);
  Runner runner(graph);
  const std::vector<Tensor> good = random_inputs(graph);
  std::vector<Tensor> state;
  for (size_t i = 0; i < good.size(); ++i) {
    if (graph.inputs()[i].defined_by<Input>()->role != Role::data) state.push_back(good[i]);
  }
  const struct {
    size_t input;
    Tensor value;
    std::string_view message;
  } faults[] = {
      {0, Tensor({2, 8}, std::vector<float>(16, NAN)), "the loss is NaN"},
      {1, Tensor({2}, Ints{0, 8}), "\"labels\" holds the label 8"},
      {2, Tensor({1}, Ints{-9}), "\"picks\" holds the index -9"},
  };
  for (const auto& fault : faults) {
    std::vector<Tensor> bad = good;
    bad[fault.input] = fault.value;
    EXPECT_ERROR(InputError, runner.run(bad), fault.message);
    EXPECT_TRUE(are_close(runner.state(), state, 0)) << fault.message;
  }
  runner.run(good);
  for (size_t i = 0; i < state.size(); ++i) {
    EXPECT_FALSE(are_close({runner.state()[i]}, {state[i]}, 0)) << "state " << i;
  }
}

}  // namespace
}  // namespace taut
