#include <set>

#include "ir/evaluate.hpp"
#include "kernels/cases.hpp"

namespace taut {
namespace {

TEST(Kernels, Fused) { expect_match(fused_cases()); }
TEST(Kernels, Ctc) { expect_match(ctc_cases()); }

TEST(Kernels, EveryPrimitiveHasACaseOrIsListedAsHavingNoKernel) {
  // Passes remove markers, regions are lowered, and the rest read only indices and scalars.
  std::set<std::string_view> known = {
      "call",        "if",           "loop",    "set_row",          "marker",
      "check_index", "check_finite", "mix_key", "straight_through", "check_targets"};
  // These are rare, or work on integers. docs/operators.md names the ops that they slow down.
  known.insert({"bit_and",
                "bit_or",
                "bit_xor",
                "shift_left",
                "shift_right",
                "bit_cast",
                "max_pool_indices",
                "backward_recurrence",
                "cumulative_product",
                "cumulative_log_sum_exp",
                "non_zero",
                "unique",
                "suppress_boxes",
                "fourier",
                "determinant",
                "cofactors",
                "region_pool",
                "region_pool_gradient",
                "scatter_product",
                "scatter_max",
                "scatter_min"});
  // These have files of their own.
  known.insert({"narrow_map", "packed_attention", "packed_attention_gradient", "draw_rows",
                "quantized_matmul", "integer_matmul"});
  for (const auto family :
       {elementwise_cases, movement_cases, reduction_cases, softmax_cases, norm_cases, matmul_cases,
        convolution_cases, pool_cases, indexing_cases, ctc_cases, attention_cases,
        projected_entropy_cases, fused_cases, recurrence_cases, training_cases, precision_cases}) {
    for (const Case& each : family()) {
      const Graph graph = graph_of(each.operands, each.formula);
      for (const auto& node : graph.nodes()) known.insert(node->op.name());
    }
  }
  for (const Op& op : all_primitives()) EXPECT_TRUE(known.contains(op.name())) << op.name();
}

TEST(Kernels, OtherElementTypesFallBackToTheReference) {
  const Graph graph = graph_of(parse_types("f64[3,5] i32[4]"),
                               FORMULA(softmax(transpose_matrices(x[0]), 1), x[1] * x[1]));
  Runner runner(graph);
  const std::vector<Tensor> inputs = random_inputs(graph);
  EXPECT_TRUE(are_close(runner.run(inputs), evaluate(graph, inputs), 0));
  EXPECT_EQ(runner.plan().reference_steps, 2);
  EXPECT_EQ(runner.plan().largest_reference_bytes, 3 * 5 * 8);
}

}  // namespace
}  // namespace taut
