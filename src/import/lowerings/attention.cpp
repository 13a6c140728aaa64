// Attention, its linear kind, and rotary positions.

#include "import/loops.hpp"
#include "import/lowerings/common.hpp"
#include "import/lowerings/heads.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/softmax.hpp"

namespace taut {
namespace {

/// An input of rank 4, or one of rank 3 whose heads the attribute `count` counts.
Value input_in_heads(const OnnxNode& node, size_t index, std::string_view count) {
  if (node.input(index).rank() == 3)
    return split_heads(node.input(index), node.attribute<int64_t>(count));
  node.ignore(count);
  return node.input(index, {.rank = 4});
}

/// Which keys each query may see by its position alone. Null if all.
Value visible_keys(const OnnxNode& node, Value scores, int64_t past) {
  const int64_t queries = scores.shape()[2], keys = scores.shape()[3];
  const DType dtype = counting_type(queries + keys);
  const Value key = iota(node.graph(), keys, dtype);
  Value query = unsqueeze(iota(node.graph(), queries, dtype), 1) + real(past), visible;
  const auto restrict = [&](Value allowed) {
    visible = visible ? logical_and(visible, allowed) : allowed;
  };
  if (const Value given = node.optional_input(6)) {
    require_type(given.type(), {DType::i64, {scores.shape()[0]}}, "nonpad_kv_seqlen");
    const Value lengths = along_axis(cast(given, dtype), scores, 0);
    restrict(less(key, lengths));
    if (!node.optional_input(4)) query = query + lengths - real(queries);
  }
  const int64_t left = node.attribute("left_window_size", -1),
                right = node.attribute("right_window_size", -1);
  if (node.attribute("is_causal", false)) restrict(less_equal(key, query));
  if (left >= 0) restrict(less_equal(query - real(left), key));
  if (right >= 0) restrict(less_equal(key, query + real(right)));
  return visible;
}

/// A mask that is too short hides the keys that it lacks.
Value masked(Value scores, Value mask) {
  require(mask.rank() > 0 && mask.shape().back() <= scores.shape()[3],
          "the mask {} does not fit {}", mask.type(), scores.type());
  const auto to_all_keys = [&](Value x) {
    return broadcast_to(fit_axis(x, x.rank() - 1, scores.shape()[3]), scores.shape());
  };
  if (mask.dtype() == DType::boolean) return select(to_all_keys(mask), scores, -INFINITY);
  const Value sum = scores + to_all_keys(cast(mask, scores.dtype()));
  if (mask.shape().back() == scores.shape()[3]) return sum;
  return select(to_all_keys(full(mask.graph(), {DType::boolean, {mask.shape().back()}}, 1)), sum,
                -INFINITY);
}

/// A query that may see no key gives zeros.
Values lower_attention(const OnnxNode& node) {
  const Value q = input_in_heads(node, 0, "q_num_heads");
  Value k = input_in_heads(node, 1, "kv_num_heads"), v = input_in_heads(node, 2, "kv_num_heads");
  const bool has_past = node.optional_input(4) || node.optional_input(5);
  if (has_past) {
    k = concat({node.input(4), k}, 2);
    v = concat({node.input(5), v}, 2);
  }
  const auto* scale = node.find_attribute<float>("scale");
  const double factor = scale ? *scale : 1 / std::sqrt(real(q.shape()[3])),
               cap = node.attribute("softcap", 0.0f);

  Values stages = {grouped_matmul(widen(q) * factor, transpose_matrices(widen(k)))};
  Value scores = stages.emplace_back(cap > 0 ? cap * tanh(stages[0] / cap) : stages[0]);
  if (const Value mask = node.optional_input(3)) scores = masked(scores, mask);
  if (const Value visible = visible_keys(node, scores, has_past ? node.input(4).shape()[2] : 0)) {
    scores = select(visible, scores, -INFINITY);
  }
  stages.push_back(scores);
  const Value precise = widen(
      cast(scores, std::max(node.dtype("softmax_precision", scores.dtype()), scores.dtype())));
  stages.push_back(emit(Softmax{3, Softmax::Guard::masked}, precise));

  const Value values = widen(v),
              y = cast(grouped_matmul(cast(stages[3], values.dtype()), values), q.dtype());
  const int64_t shown = node.attribute("qk_matmul_output_mode", 0);
  require(0 <= shown && shown <= 3, "qk_matmul_output_mode must be from 0 to 3, but is {}", shown);
  return {node.input(0).rank() == 3 ? join_heads(y) : y, k, v, cast(stages[shown], q.dtype())};
}

/// Turns pairs of features by an angle that depends on the position.
Values lower_rotary_embedding(const OnnxNode& node) {
  const Value x = input_in_heads(node, 0, "num_heads"), ids = node.optional_input(3);
  const int64_t size = x.shape()[3], given = node.attribute("rotary_embedding_dim", 0);
  const int64_t turned = given == 0 ? size : given;
  require(0 < turned && turned <= size && turned % 2 == 0,
          "{} of {} features cannot be turned in pairs", turned, size);
  const auto table = [&](size_t index) {
    Value rows = node.input(index, {.rank = ids ? 2 : 3});
    if (ids) rows = gather(rows, check_index(node.input(3, {.rank = 2}), rows.shape()[0]), 0);
    return broadcast_to(rows, {x.shape()[0], x.shape()[2], turned / 2});
  };
  const Value y = rotate_pairs(x, table(1), table(2), node.attribute("interleaved", false));
  return {node.input(0).rank() == 3 ? join_heads(y) : y};
}

/// Each head holds a matrix. At each step that decays, learns to map the key to the value, and
/// answers the query.
Values lower_linear_attention(const OnnxNode& node) {
  const auto keys = node.attribute<int64_t>("kv_num_heads");
  const int64_t given = node.attribute("v_num_heads", 0), heads = given > 0 ? given : keys;
  const auto by_step = [&](size_t index, int64_t count) {
    return unsqueeze(move_axis(split_heads(widen(node.input(index)), count), 2, 0), 3);
  };
  // Each is [steps, batch, heads, 1, size].
  Value q = by_step(0, node.attribute<int64_t>("q_num_heads")), k = by_step(1, keys);
  const Value v = by_step(2, heads), past = node.optional_input(3);
  require(heads % keys == 0, "{} heads of values cannot share {} of keys", heads, keys);
  q = repeat_each(q, 2, heads / keys);
  k = repeat_each(k, 2, heads / keys);
  const TensorType state = {q.dtype(), {q.shape()[1], heads, k.shape()[4], v.shape()[4]}};
  if (past) require_type(widen(past).type(), state, "the past state");

  const std::string_view rule =
      node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool decays = rule.starts_with("gated"), corrects = rule.ends_with("delta");
  require(!node.optional_input(4) != decays && !node.optional_input(5) != corrects,
          "the rule \"{}\" does not suit the decay and beta that are given", rule);
  node.ignore("chunk_size");
  Scan loop = {"LinearAttention", {past ? widen(past) : full(node.graph(), state, 0)}, {q, k, v}};
  if (decays) loop.sequences.push_back(transpose_matrices(exp(by_step(4, heads))));
  if (corrects)
    loop.sequences.push_back(by_step(5, node.input(5, {.rank = 3}).shape()[2] == 1 ? 1 : heads));
  loop.rows.resize(node.wants_output(2) ? 2 : 1);
  loop.import_step = [&](Body&, const Values& in) {
    const Value key = in[2], decayed = decays ? in[0] * broadcast_to(in[4], state.shape) : in[0];
    const Value change = corrects ? in.back() * (in[3] - matmul(key, decayed)) : in[3];
    const Value next = decayed + transpose_matrices(key) * change;
    Values results = {next, grouped_matmul(in[1], next), next};
    results.resize(1 + loop.rows.size());
    return results;
  };
  const Values results = scan(node.body(), loop);

  const double scale = node.attribute("scale", 0.0f);
  const Value y = join_heads(move_axis(pick(results[1], 3, 0), 0, 2)) *
                  (scale != 0 ? scale : 1 / std::sqrt(real(k.shape()[4])));
  const DType dtype = node.input(0).dtype(), kept = past ? past.dtype() : dtype;
  return {cast(y, dtype), cast(results[0], kept),
          node.wants_output(2) ? cast(move_axis(results[2], 0, 1), kept) : Value()};
}

constexpr Lowering rows[] = {
    {.op = "Attention", .since_opset = 23, .lower = lower_attention, .learnable_inputs = 4},
    {.op = "LinearAttention", .since_opset = 27, .lower = lower_linear_attention},
    {.op = "RotaryEmbedding",
     .since_opset = 23,
     .lower = lower_rotary_embedding,
     .learnable_inputs = 1,
     .in_f32 = true},
};

}  // namespace

constinit const Lowerings attention_ops = rows;

}  // namespace taut
