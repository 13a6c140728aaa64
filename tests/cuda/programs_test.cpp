// Whole programs on the GPU: control flow, state, and checks that stop the later kernels.

#include "cuda/runners.hpp"
#include "ir/text.hpp"
#include "support/errors.hpp"
#include "support/random_graphs.hpp"

namespace taut {
namespace {

TEST(Programs, RandomCallsBranchesAndLoopsMatchTheReference) {
  for (uint32_t seed = 0; seed < 8; ++seed) {
    const Graph graph = random_graph(seed, 2);
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    expect_match(graph, inputs, outputs_and_state(graph, inputs), 2e-5);
  }
}

TEST(Programs, TheFirstBadIndexIsReportedAndNeverUsed) {
  const Graph graph =
      graph_of(parse_types("f32[4] i64[5000]"), FORMULA(gather(x[0], check_index(x[1], 4), 0)));
  Ints good(5000, -1), bad = good;
  bad[4100] = int64_t{1} << 40, bad[4900] = 4;
  const Tensor table = parse_tensors("f32[4]{1,2,3,4}")[0];
  for_each_runner(graph, [&](Runner& runner, const std::string&) {
    EXPECT_ERROR(InputError, runner.run({table, Tensor({5000}, bad)}), "index 1099511627776,");
    EXPECT_EQ(runner.run({table, Tensor({5000}, good)})[0].values<float>().back(), 4);
  });
}

TEST(Programs, AFailedGateLeavesTheStateAsItWas) {
  // The check is last and large, so that only the gate can make it precede the update.
  const Graph graph = parse(R"(
    graph(%x: f32[], weight %w: f32[2,2]) {
      %next = matmul %w, %w : f32[2,2]
      %many = broadcast %x shape=[1000] : f32[1000]
      %y = check_finite %many subject="x" : f32[1000]
      gate %y
      update %w = %next
      return %y
    })");
  const std::vector<Tensor> inputs = parse_tensors("f32[]{-inf} f32[2,2]{1,2,3,4}");
  for_each_runner(graph, [&](Runner& runner, const std::string&) {
    EXPECT_ERROR(InputError, runner.run(inputs), "x is ");
    EXPECT_TRUE(are_close(runner.state(), {inputs[1]}, 0));
  });
}

}  // namespace
}  // namespace taut
