// What the CPU leaves to the reference evaluation needs a kernel on a GPU, or else an error.

#include <set>

#include "cuda/runners.hpp"
#include "ir/evaluate.hpp"
#include "ops/attention.hpp"
#include "support/examples.hpp"

namespace taut {
namespace {

TEST(Primitives, EachMatchesTheReferenceOrIsRefusedByName) {
  std::set<std::string> refused;
  for (const Graph& graph : primitive_examples()) {
    const std::vector<Tensor> inputs = random_inputs(graph);
    try {
      expect_match(graph, inputs, evaluate(graph, inputs), 1e-6);
    } catch (const UnsupportedError& error) {
      constexpr std::string_view start = "has no kernel for ";
      const std::string message = error.what();
      ASSERT_NE(message.find(start), std::string::npos) << message;
      const size_t name = message.find(start) + start.size();
      refused.insert(message.substr(name, message.find(' ', name) - name));
    }
  }
  // docs/contributing.md has this list. The examples of attention are in f64, and the passes leave
  // no Fused, IntegerMatMul, QuantizedMatMul or StraightThrough for this back end.
  const std::set<std::string> expected = {"attention",
                                          "attention_gradient",
                                          "check_targets",
                                          "cofactors",
                                          "ctc_loss",
                                          "ctc_search",
                                          "determinant",
                                          "fourier",
                                          "fused",
                                          "integer_matmul",
                                          "non_zero",
                                          "packed_attention",
                                          "packed_attention_gradient",
                                          "quantized_matmul",
                                          "region_pool",
                                          "region_pool_gradient",
                                          "straight_through",
                                          "suppress_boxes",
                                          "unique"};
  EXPECT_EQ(refused, expected);
}

Values arithmetic(const Values& x) {
  return {x[0] + x[1],
          x[0] * x[1],
          maximum(x[0], x[1]),
          less(x[0], x[1]),
          sum(x[0], {1}),
          reduce(Reduction::min, x[1], {0}),
          cast(x[0], DType::f32),
          concat({x[0], x[1]}, 1)};
}

TEST(Primitives, EveryElementTypeHasArithmetic) {
  for (const char* dtype : {"i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "bf16"}) {
    const Graph graph =
        graph_of(parse_types(fmt::format("{0}[3,37] {0}[3,37]", dtype)), arithmetic);
    const std::vector<Tensor> inputs = random_inputs(graph);
    expect_match(graph, inputs, evaluate(graph, inputs), 0);
  }
}

TEST(Primitives, IntegersAtTheirLimitsGiveWhatTheReferenceGives) {
  const std::vector<Tensor> inputs = parse_tensors(
      "i32[5]{-2147483648,2147483647,7,-7,5} i32[5]{-1,2147483647,0,2,40} "
      "f32[5]{nan,inf,-inf,3e10,-2.5}");
  const Graph graph = graph_of(
      parse_types("i32[5] i32[5] f32[5]"),
      FORMULA(x[0] + x[1], x[0] * x[1], x[0] / x[1], elementwise(Function::rem, {x[0], x[1]}),
              -x[0], abs(x[0]), elementwise(Function::shift_left, {x[0], x[1]}),
              elementwise(Function::shift_right, {x[0], x[1]}), cast(x[2], DType::i32),
              cast(x[2], DType::u8), cast(x[2], DType::boolean)));
  expect_match(graph, inputs, evaluate(graph, inputs), 0);
}

// The reference rounds nothing, and cuDNN rounds its operands, its weights and its results to bf16.
TEST(Primitives, AttentionThatMayRoundSuitsCudnn) {
  for (const bool is_causal : {false, true}) {
    for (const int64_t key_heads : {1, 2}) {
      const TensorType q = f32({2, 2, 24, 16}), k = f32({2, key_heads, 24, 16});
      const Graph graph = graph_of({q, k, k, q}, [&](const Values& x) {
        const Attention op = {.scale = 0.25, .has_spans = is_causal, .rounds = true};
        Values in = {x[0], x[1], x[2]};
        if (is_causal) in.push_back(causal_spans(x[0], 0));
        return joined({emit_all(op, in), emit_all(AttentionGradient{op}, joined({in, {x[3]}}))});
      });
      const std::vector<Tensor> inputs = random_inputs(graph);
      expect_match(graph, inputs, evaluate(graph, inputs), 1.0 / 32);
    }
  }
}

}  // namespace
}  // namespace taut
