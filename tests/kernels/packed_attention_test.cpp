// Attention and draws on packed rows. The oracle is the reference evaluation of the dense op.

#include <limits>

#include "ir/rewrite.hpp"
#include "kernels/matching.hpp"
#include "ops/attention.hpp"
#include "ops/random.hpp"
#include "ops/tables.hpp"
#include "support/guarded.hpp"

namespace taut {
namespace {

constexpr float lowest = std::numeric_limits<float>::lowest();

Value list(Graph& graph, const Ints& rows) {
  return constant(graph, Tensor({std::ssize(rows)}, rows));
}

/// Integers have no kernels.
Value folded(Value x) { return constant(x.graph(), Evaluator(nullptr)(x)); }

/// A random batch. The mask hides the absent keys, and each query sees a key.
class Batch {
 public:
  explicit Batch(std::mt19937& random) : random_(random) {
    const bool is_long = below(3) == 0;
    samples_ = 1 + below(is_long ? 2 : 4);
    queries_ = 1 + below(is_long ? 110 : 20);
    keys_ = 1 + below(is_long ? 70 : 40);
    key_heads_ = 1 + below(2);
    heads_ = key_heads_ * (1 + below(2));
    op_ = {.scale = 0.4,
           .guard = static_cast<int>(below(3)),
           .has_bias = true,
           .has_dropout = below(2) == 0,
           .has_spans = below(2) == 0,
           .replaces = below(4) == 0 ? Attention::hidden : Attention::none};
    op_.has_fill = op_.has_spans && below(2) == 0;
    op_.has_term = below(3) != 0;
    op_.hides_term = op_.has_term && below(2) == 0;
    for (int64_t sample = 0; sample < samples_; ++sample) add_sample(sample);
    real_queries_ = std::ssize(query_rows_);
    real_keys_ = std::ssize(key_rows_);
    for (Ints* rows : {&query_rows_, &key_rows_}) {
      for (int64_t i = below(4); i > 0; --i) rows->push_back(int64_t{rows->back()});
    }
  }

  /// Expects the packed op and its gradient to give the dense ones' rows.
  void check() {
    // The queries and dy are slices of one tensor, and so are the keys and the values.
    const Types types = {f32({samples_ * queries_, heads_, depth + width}),
                         f32({samples_ * keys_, key_heads_, depth + width})};
    const bool is_flat = below(3) == 0, learns_term = op_.has_term && below(4) != 0;
    Values expected;
    Value dense_gradient;
    Graph graph = graph_of(types, [&](const Values& x) {
      const Value query_rows = list(x[0].graph(), query_rows_),
                  key_rows = list(x[0].graph(), key_rows_);
      const Value real_rows = slice_axis(query_rows, 0, 0, real_queries_);
      const Value only_real =
          scatter_add(full(x[0].graph(), x[0].type(), 0), real_rows, gather(x[0], real_rows, 0), 0);
      const auto dense = [&](Value rows, int64_t first, int64_t count) {
        const Shape shape = {samples_, rows.shape()[0] / samples_, rows.shape()[1], count};
        return move_axis(reshape(slice_axis(rows, 2, first, count), shape), 2, 1);
      };
      Values in = joined({{dense(x[0], 0, depth), dense(x[1], 0, depth), dense(x[1], depth, width)},
                          other_operands(x[0].graph(), is_flat),
                          {dense(only_real, depth, width)}});
      for (Value& each : in) {
        if (is_flat && each.rank() == 4)
          each =
              reshape(each, joined({each.shape()[0] * each.shape()[1]}, part_of(each.shape(), 2)));
      }
      const Value y = emit_all(op_, part_of(in, 0, in.size() - 1))[0];
      const Values gradients = emit_all(AttentionGradient{op_, learns_term}, in);
      expected = {
          picked(y, query_rows, query_rows.size()), picked(gradients[0], query_rows, real_queries_),
          picked(gradients[1], key_rows, real_keys_), picked(gradients[2], key_rows, real_keys_)};
      if (learns_term) expected.push_back(gradients[3]);
      dense_gradient = gradients[0];

      // What fillers hold must not matter.
      const auto packed = [&](Value all, Value rows, int64_t real) {
        const Value nan = full(all.graph(), f32(with_size(all.shape(), 0, 1)), NAN);
        const Value places = select(less(iota(all.graph(), rows.size()), static_cast<double>(real)),
                                    rows, static_cast<double>(all.shape()[0]));
        return gather(concat({all, nan}, 0), folded(places), 0);
      };
      const Value q = packed(x[0], query_rows, real_queries_),
                  kv = packed(x[1], key_rows, real_keys_);
      const Value own =
          packed_attention(y, samples_, slice_axis(q, 2, 0, depth), slice_axis(kv, 2, 0, depth),
                           slice_axis(kv, 2, depth, width), query_rows, key_rows);
      const PackedAttentionGradient gradient = {*own.defined_by<PackedAttention>(), learns_term};
      return joined(
          {{own},
           emit_all(gradient, joined({own.node().operands, {slice_axis(q, 2, depth, width)}}))});
    });
    const std::vector<Tensor> inputs = random_inputs(graph);
    Evaluator evaluator = evaluator_for(graph, inputs);
    std::vector<Tensor> results;
    for (const Value each : expected) results.push_back(evaluator(each));
    const Values found = graph.output_values();
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(are_close({evaluator(found[i])}, {results[i]}, 1e-5)) << i;
    for (const Value each : {found[0], found[1], dense_gradient})
      EXPECT_TRUE(
          matches_when_guarded(each.node(), evaluator, static_cast<int>(1 + below(7)), random_));
    expect_match(extract(graph, graph.inputs(), found), inputs, results);
  }

 private:
  static constexpr int64_t depth = 3, width = 2;

  int64_t below(int64_t count) { return random_below(count, random_); }

  /// Returns some positions, with padding on either side and maybe holes.
  Ints positions(int64_t length) {
    const int64_t first = below(2) * below(length), end = length - below(2) * below(length - first);
    const int64_t gaps = below(2) * below(4);
    Ints kept = {first};
    for (int64_t i = first + 1; i < end; ++i) {
      if (below(4) >= gaps) kept.push_back(i);
    }
    return kept;
  }

  void add_sample(int64_t sample) {
    const bool must_have_rows = sample + 1 == samples_ && query_rows_.empty();
    const int64_t kind = must_have_rows ? 2 + below(4) : below(6);
    const Ints keys = positions(keys_),
               queries = kind == 2 ? Ints{below(queries_)} : positions(queries_);
    const float hidden = op_.replaces == Attention::none && below(2) == 0 ? -INFINITY : lowest;
    bias_.resize(bias_.size() + keys_, hidden);
    for (const int64_t key : keys) {
      bias_[sample * keys_ + key] = below(8) == 0 ? -0.5F : 0;
      if (kind > 0) key_rows_.push_back(sample * keys_ + key);
    }
    for (const int64_t query : queries) {
      if (kind > 1) query_rows_.push_back(sample * queries_ + query);
    }
    for (int64_t query = 0; query < queries_; ++query) {
      const int64_t seen = keys[query * std::ssize(keys) / queries_];
      spans_.insert(spans_.end(), {seen - below(20), seen + 1 + below(3)});
    }
  }

  Values other_operands(Graph& graph, bool is_flat) {
    const auto for_heads = [&](const Tensor& x) {
      return broadcast_to(constant(graph, x), with_size(x.shape(), 1, heads_));
    };
    Values in = {for_heads(Tensor({samples_, 1, 1, keys_}, bias_))};
    if (op_.has_spans) in.push_back(for_heads(Tensor({samples_, 1, queries_, 2}, spans_)));
    if (op_.has_fill) in.push_back(full(graph, in[0].type(), lowest));
    if (op_.has_dropout)
      in = joined(
          {in, {index_constant(graph, 5), full(graph, f32({}), 0.25), full(graph, f32({}), 2)}});
    if (!op_.has_term) return in;
    const auto or_one = [&](int64_t size) { return below(2) == 0 ? 1 : size; };
    Shape term = {or_one(samples_), or_one(heads_), or_one(queries_), keys_};
    if (is_flat && term[0] * term[1] > 1) term = {samples_, heads_, term[2], keys_};
    return joined({in, {constant(graph, random_tensor(f32(term), random_))}});
  }

  /// Returns these rows of a dense result, with zeros after the first `count`.
  Value picked(Value dense, Value rows, int64_t count) const {
    const int64_t length = dense.shape().end()[-2], features = dense.shape().back(),
                  heads = dense.size() / (samples_ * length * features);
    const Value all = reshape(move_axis(reshape(dense, {samples_, heads, length, features}), 1, 2),
                              {samples_ * length, heads, features});
    return fit_axis(gather(all, slice_axis(rows, 0, 0, count), 0), 0, rows.size());
  }

  std::mt19937& random_;
  Attention op_;
  int64_t samples_, queries_, keys_, heads_, key_heads_, real_queries_, real_keys_;
  Ints query_rows_, key_rows_, spans_;
  std::vector<float> bias_;
};

TEST(PackedAttention, GivesTheRowsOfTheDenseOp) {
  for_each_seed(100, [](std::mt19937& random) { Batch(random).check(); });
}

/// The second of three samples has queries and no keys.
Values with_lone_queries(const Values& x, bool rounds) {
  Graph& graph = x[0].graph();
  const PackedAttention op = {{.scale = 0.3, .rounds = rounds}, {3, 4, 60, 19}, 3};
  Ints queries, keys;
  for (int64_t i = 0; i < 70; ++i) queries.push_back(std::min<int64_t>(3 * i, 179));
  for (int64_t i = 0; i < 40; ++i) keys.push_back(i < 19 ? i : std::min<int64_t>(i + 19, 56));
  const Values in = {x[0], x[1], x[2], list(graph, queries), list(graph, keys)};
  return joined({emit_all(op, in), emit_all(PackedAttentionGradient{op}, joined({in, {x[3]}}))});
}

TEST(PackedAttention, MayRound) {
  const Graph graph = graph_of(parse_types("f32[70,4,3] f32[40,2,3] f32[40,2,5] f32[70,4,5]"),
                               FORMULA(with_lone_queries(x, true)));
  const std::vector<Tensor> inputs = random_inputs(graph);
  // The reference rounds nothing, so the tolerance is that of bf16's 8 bits.
  expect_match(graph, inputs, evaluate(graph, inputs), 1.0 / 128);
}

TEST(PackedAttention, TakesOperandsInAnyLayout) {
  Cases cases;
  cases.add("f32[70,4,3] f32[40,2,3] f32[40,2,5] f32[70,4,5]",
            FORMULA(with_lone_queries(x, false)));
  expect_match(cases);
}

TEST(DrawRows, GivesTheRowsOfTheDenseDraw) {
  const Ints picks = {0, 1, 2, 5, 7, 8, 3, 3, 10, 11, 11};
  for (const int64_t width : {1, 3, 64, 301, 5000}) {
    const auto draws = [&](bool packs) {
      return graph_of(parse_types("i64[]"), [&](const Values& x) {
        const Value rows = list(x[0].graph(), picks);
        const Draw op = {{4, 3 * width}};
        Values all = {emit(op, x[0]), emit(op, x[0], full(x[0].graph(), f32({}), 0.3))};
        for (Value& each : all)
          each = packs ? draw_rows(each, rows, width) : gather(reshape(each, {12, width}), rows, 0);
        return all;
      });
    };
    const Graph whole = draws(true), graph = extract(whole, whole.inputs(), whole.output_values());
    const std::vector<Tensor> inputs = random_inputs(graph),
                              expected = evaluate(draws(false), inputs);
    EXPECT_TRUE(are_close(evaluate(graph, inputs), expected, 0));
    expect_match(graph, inputs, expected, 0);
  }
}

}  // namespace
}  // namespace taut
