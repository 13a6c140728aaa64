// Masks from random formulas. The oracle is the reference evaluation of the graph as it is written.

#include "ops/attention.hpp"

#include <algorithm>
#include <limits>

#include "ir/evaluate.hpp"
#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "ops/tables.hpp"
#include "passes/passes.hpp"
#include "support/graphs.hpp"

namespace taut {
namespace {

constexpr double lowest = std::numeric_limits<float>::lowest();
constexpr int64_t queries = 11, keys = 13;

/// Conditions that broadcast to [2, 1, queries, keys].
class Conditions {
 public:
  Conditions(Graph& graph, uint32_t seed) : graph_(graph), random_(seed) {}

  int64_t below(int64_t count) { return random_below(count, random_); }

  /// One that holds in a span of each query's keys, or depends on the key alone.
  Value simple() {
    const DType dtype = below(2) == 0 ? DType::i64 : DType::f32;
    const Value key = iota(graph_, keys, dtype), query = unsqueeze(iota(graph_, queries, dtype), 1);
    const auto offset = static_cast<double>(below(6));
    switch (below(14)) {
      case 0: return less_equal(key, query + offset);
      case 1: return logical_not(less(query + offset, key));
      case 2: return less(query - offset - 1, key);
      case 3: return less_equal(abs(query - key), offset + 1);
      case 4: return less(key - query, offset);
      case 5: return equal(key + 2, query + offset);
      case 6: {
        const Value all = iota(graph_, 20, dtype), turned = less_equal(unsqueeze(all, 1), all);
        return slice(transpose_matrices(turned), {{below(5), 1}, {1, 1}}, {queries, keys});
      }
      case 7: {
        const Value band = logical_and(less_equal(key, query + 1), less(query - offset - 2, key));
        return cast(constant(graph_, Evaluator(nullptr)(cast(band, dtype))), DType::boolean);
      }
      case 8: return less(iota(graph_, keys, DType::f32), 4 * input({2, 1, queries, 1}) + 6);
      case 9: return less_equal(sqrt(input({queries, 1}) + 1), iota(graph_, keys, DType::f32));
      case 10: {
        const Value is_real = less(-1, input({2, 1, queries, 1}));
        return logical_and(is_real, padding());
      }
      case 11: {
        const Tensor repeated = Evaluator(nullptr)(broadcast_to(key, {2, 1, 1, keys}));
        return less_equal(constant(graph_, repeated), query + offset);
      }
      case 12: {
        const Value ones = full(graph_, {dtype, {1, queries, keys}}, 1);
        return less_equal(emit(Cumulative{Reduction::sum, 2}, ones),
                          emit(Cumulative{Reduction::sum, 1}, ones));
      }
      default: return padding();
    }
  }

  Value padding() { return less(-0.5, input({2, 1, 1, keys})); }

  /// One that has neither form.
  Value irregular() {
    const Value key = iota(graph_, keys), query = unsqueeze(iota(graph_, queries), 1);
    switch (below(6)) {
      case 0: return less(0, input({queries, keys}));
      case 1: return equal((key - query) % 3, 0);
      case 2: return less(key % 4, query);
      case 3: return less(input({keys}), input({queries, 1}));
      case 4: return constant(graph_, Evaluator(nullptr)(equal((key + query) % 2, 0)));
      default: return reshape(less(unsqueeze(key, 1), iota(graph_, queries)), {queries, keys});
    }
  }

  /// Any mixture, which may or may not have a form.
  Value any(int depth) {
    if (depth == 0) return below(8) == 0 ? irregular() : simple();
    const Value a = any(depth - 1), b = any(static_cast<int>(below(depth)));
    switch (below(5)) {
      case 0: return logical_or(a, b);
      case 1: return logical_and(logical_not(a), b);
      case 2: return select(padding(), a, b);
      case 3: return less(0, cast(a, DType::f32) * cast(b, DType::f32));
      default: return logical_and(a, b);
    }
  }

  /// In one of the ways in which models hide scores.
  Value hide(Value scores, Value seen) {
    const double filler = std::array<double, 3>{-INFINITY, lowest, -3}[below(3)];
    const Value zero = full(graph_, {DType::f32, {}}, 0);
    switch (below(4)) {
      case 0: return scores + select(seen, zero, filler);
      case 1: return (1 - cast(seen, DType::f32)) * lowest + scores;
      case 2: return select(logical_not(seen), std::min(filler, lowest), scores);
      default: return select(seen, scores, -INFINITY);
    }
  }

  Value input(const Shape& shape) { return graph_.add_input("", TensorType{DType::f32, shape}); }

 private:
  Graph& graph_;
  std::mt19937 random_;
};

struct Outcome {
  bool is_fused = false, has_table = false;
};

/// Fuses attention whose 4 heads share 2 of keys, and expects the same results.
Outcome fuse(uint32_t seed, const std::function<Value(Conditions&, Value)>& masked) {
  Graph graph;
  Conditions draw(graph, seed);
  const auto repeated = [&] {
    if (draw.below(2) == 0) {
      const Value copies = broadcast_to(draw.input({2, keys, 2, 1, 3}), {2, keys, 2, 2, 3});
      return move_axis(reshape(copies, {2, keys, 4, 3}), 2, 1);
    }
    return reshape(broadcast_to(draw.input({2, 2, 1, keys, 3}), {2, 2, 2, keys, 3}),
                   {2, 4, keys, 3});
  };
  const Value q = draw.input({2, 4, queries, 3}),
              scores = matmul(q, transpose_matrices(repeated()));
  const auto guard = static_cast<Softmax::Guard>(draw.below(3));
  const Value weights = emit(Softmax{3, guard}, masked(draw, scores));
  graph.outputs.push_back({"", matmul(weights, repeated())});
  const std::vector<Tensor> inputs = random_inputs(graph, seed), expected = evaluate(graph, inputs);

  remove_dead_code(graph);
  if (seed % 2 == 0) run_everywhere(graph, fold_constants);
  fuse_attention(graph, 4, 4);
  remove_dead_code(graph);
  verify(graph);
  EXPECT_TRUE(are_close(evaluate(graph, inputs), expected, 1e-5)) << seed << "\n" << print(graph);

  const Value y = graph.outputs[0].value;
  if (!y.defined_by<Attention>()) return {false, true};
  EXPECT_EQ(y.operand(1).shape()[1], 2);
  return {true, std::ranges::any_of(graph.nodes(), [](const OwnedNode& node) {
            return node->types[0].size() % (queries * keys) == 0;
          })};
}

TEST(FuseAttention, SpansAndPaddingLeaveNoTable) {
  for (uint32_t seed = 0; seed < 150; ++seed) {
    const Outcome outcome = fuse(seed, [](Conditions& draw, Value scores) {
      Value seen = draw.simple();
      for (int64_t i = draw.below(4); i > 0; --i) seen = logical_and(seen, draw.simple());
      return draw.hide(scores, seen);
    });
    EXPECT_FALSE(outcome.has_table) << seed;
  }
}

TEST(FuseAttention, OtherMasksStayTables) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    const Outcome outcome = fuse(seed, [](Conditions& draw, Value scores) {
      const Value seen = draw.irregular();
      return draw.hide(scores, logical_and(seen, draw.padding()));
    });
    EXPECT_TRUE(outcome.is_fused && outcome.has_table) << seed;
  }
}

TEST(FuseAttention, AnyMasksKeepTheirMeaning) {
  int described = 0;
  for (uint32_t seed = 0; seed < 300; ++seed) {
    const Outcome outcome = fuse(seed, [](Conditions& draw, Value scores) {
      for (int64_t i = draw.below(2); i >= 0; --i)
        scores = draw.hide(scores, draw.any(static_cast<int>(draw.below(3))));
      return scores;
    });
    described += outcome.has_table ? 0 : 1;
  }
  EXPECT_GT(described, 75);
}

TEST(FuseAttention, HeadsThatTakeTurnsAreNotShared) {
  Graph graph = graph_of(parse_types("f32[4,5,3] f32[2,6,3]"), [](const Values& x) {
    const Value tiled = reshape(broadcast_to(x[1], {2, 2, 6, 3}), {4, 6, 3});
    return Values{matmul(softmax(matmul(x[0], transpose_matrices(tiled)), 2), tiled)};
  });
  const std::vector<Tensor> inputs = random_inputs(graph), expected = evaluate(graph, inputs);
  fuse_attention(graph, 4, 4);
  EXPECT_TRUE(graph.outputs[0].value.defined_by<Attention>());
  EXPECT_TRUE(are_close(evaluate(graph, inputs), expected, 1e-5));
}

TEST(FoldConstants, LeavesATableOfComparisonsForLater) {
  Graph graph;
  graph.outputs.push_back({"", less(iota(graph, 5), unsqueeze(iota(graph, 4), 1))});
  fold_constants(graph);
  EXPECT_FALSE(graph.outputs[0].value.defined_by<Constant>());
  fold_tables(graph);
  EXPECT_TRUE(graph.outputs[0].value.defined_by<Constant>());
}

TEST(RemoveWholeScatters, OnlyIfEachElementIsWrittenInOrder) {
  struct Indices {
    double row_step, column_step, first;
  };
  for (const Indices own : {Indices{4, 1, 0}, {1, 3, 0}, {3, 1, 0}, {3, 1, 1}, {-4, -1, 11}}) {
    Graph graph = graph_of(parse_types("f32[12] f32[3,4]"), [&](const Values& x) {
      const Value rows = broadcast_to(unsqueeze(iota(x[0].graph(), 3), 1), {3, 4});
      const Value pairs = stack({rows, broadcast_to(iota(x[0].graph(), 4), {3, 4})}, 2);
      const Value indices = check_index(pick(pairs, 2, 0), 3) * own.row_step +
                            pick(pairs, 2, 1) * own.column_step + own.first;
      return Values{scatter(Combine::replace, x[0], indices, x[1])};
    });
    const std::vector<Tensor> inputs = random_inputs(graph), expected = evaluate(graph, inputs);
    remove_whole_scatters(graph);
    EXPECT_EQ(graph.outputs[0].value.defined_by<Scatter>() == nullptr, own.row_step == 4);
    EXPECT_TRUE(are_close(evaluate(graph, inputs), expected, 0));
  }
}

}  // namespace
}  // namespace taut
