// The attention kernel with spans, rows of padding and shared heads, against its decomposition.

#include "ops/attention.hpp"

#include <limits>

#include "ir/evaluate.hpp"
#include "kernels/matching.hpp"

namespace taut {
namespace {

constexpr int64_t queries = 55, keys = 75;
constexpr float lowest = std::numeric_limits<float>::lowest();

/// The first sample has a window, whose ends may lie beyond the keys. The second is packed of
/// pieces, and its last queries have no keys.
Tensor spans() {
  Ints bounds;
  for (int64_t i = 0; i < queries; ++i) bounds.insert(bounds.end(), {i - 9, i + 23});
  for (int64_t i = 0; i < queries; ++i)
    bounds.insert(bounds.end(), {20 + i / 16 * 16, i < 48 ? 21 + i : 0});
  return Tensor({2, 1, queries, 2}, bounds);
}

/// The first sample is padded on the left and has holes, and the second on the right.
Tensor padding(float hidden) {
  std::vector<float> bias;
  for (int64_t j = 0; j < keys; ++j) bias.push_back(j < 35 || j % 7 == 0 ? hidden : 0);
  for (int64_t j = 0; j < keys; ++j) bias.push_back(j > 45 ? hidden : j > 40 ? -0.5F : 0);
  return Tensor({2, 1, 1, keys}, bias);
}

void expect_match(Attention op, float hidden, float fill, int64_t key_heads,
                  double tolerance = 1e-5) {
  op.scale = 0.3;
  op.has_spans = true;
  op.has_bias = hidden != 0;
  op.has_fill = fill != -INFINITY;
  const Types types = {f32({2, 2, queries, 3}), f32({2, key_heads, keys, 3}),
                       f32({2, key_heads, keys, 2}), f32({2, 2, queries, 2})};
  const Graph graph = graph_of(types, [&](const Values& x) {
    Graph& own = x[0].graph();
    Values in = {x[0], x[1], x[2]};
    if (op.has_bias) in.push_back(broadcast_to(constant(own, padding(hidden)), {2, 2, 1, keys}));
    in.push_back(broadcast_to(constant(own, spans()), {2, 2, queries, 2}));
    if (op.has_fill) in.push_back(full(own, f32({2, 2, 1, keys}), fill));
    if (op.has_dropout)
      in = joined({in, {index_constant(own, 5), full(own, f32({}), 0.25), full(own, f32({}), 2)}});
    return joined({emit_all(op, in), emit_all(AttentionGradient{op}, joined({in, {x[3]}}))});
  });
  const std::vector<Tensor> inputs = random_inputs(graph);
  taut::expect_match(graph, inputs, evaluate(graph, inputs), tolerance);
}

TEST(AttentionKernel, RowsWithoutKeysGiveZeros) {
  expect_match({.guard = 1}, 0, -INFINITY, 2);
  expect_match({.guard = 2, .has_dropout = true}, -INFINITY, -INFINITY, 1);
}

TEST(AttentionKernel, TheLeastHiddenKeysShareTheWeight) {
  expect_match({.has_dropout = true}, lowest, lowest, 1);
  expect_match({.guard = 1}, lowest, -INFINITY, 2);
}

TEST(AttentionKernel, AMildFillHidesNothing) { expect_match({}, -1, -2, 1); }

TEST(AttentionKernel, ReplacedScoresHaveNoGradient) {
  expect_match({.replaces = Attention::hidden}, lowest, lowest, 1);
  expect_match({.replaces = Attention::outside}, lowest, -2, 2);
}

// The reference rounds nothing, so the tolerance is that of bf16's 8 bits.
TEST(AttentionKernel, MayRound) { expect_match({.rounds = true}, lowest, lowest, 1, 1.0 / 128); }

}  // namespace
}  // namespace taut
