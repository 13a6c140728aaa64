// onnxruntime's attention for decoders, with rotary positions and a cache of fixed capacity.

#include "import/lowerings/common.hpp"
#include "import/lowerings/delegation.hpp"
#include "import/lowerings/heads.hpp"
#include "import/lowerings/parts.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"
#include "ops/softmax.hpp"

namespace taut {
namespace {

Value without_casts_and_reshapes(Value x) {
  while (x.defined_by<Cast>() || x.defined_by<Reshape>()) x = x.operand(0);
  return x;
}

/// Returns the mask whose row sums, less 1, are `last_positions`, or else null.
Value mask_behind(Value last_positions, const Shape& shape) {
  const Value difference = without_casts_and_reshapes(last_positions);
  if (!applies(difference, Function::sub) || uniform_value(difference.operand(1)) != 1) return {};
  const Value sums = without_casts_and_reshapes(difference.operand(0));
  const Reduce* op = sums.defined_by<Reduce>();
  const bool sums_rows = op && op->kind == Reduction::sum && op->axes == Ints{1};
  return sums_rows && sums.operand(0).shape() == shape ? sums.operand(0) : Value();
}

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(const OnnxNode& node)
      : node_(node),
        batch_(node.input(0, {.rank = 3}).shape()[0]),
        steps_(node.input(0).shape()[1]),
        total_(node.integer(6)),
        rows_(
            std::max(total_, node.optional_input(3) ? node.input(3, {.rank = 4}).shape()[2] : 0)) {
    require(total_ >= steps_, "the total length is {}, but there are {} new tokens", total_,
            steps_);
    require(node.input(5).size() == batch_, "seqlens_k must have {} entries, but is {}", batch_,
            node.input(5).type());
    table_size({rows_});
    lengths_ = reshape(cast(node.input(5), counting_type(rows_ + steps_)), {batch_, 1}) + 1;
    places_ = unsqueeze(iota(node.graph(), steps_, lengths_.dtype()), 0);
    if (is_prompt()) return;
    const Value cached = cast(lengths_ - real(steps_), DType::i64);
    cached_ = cast(check_range(cached, total_ - steps_, "cached length"), lengths_.dtype());
    places_ = cached_ + places_;
  }

  Values lower() const {
    const auto heads = node_.attribute<int64_t>("num_heads");
    const auto groups = node_.attribute<int64_t>("kv_num_heads");
    require(heads > 0 && groups > 0, "there must be at least one head");
    const Value first = node_.input(0);
    const int64_t size = first.shape()[2] / (heads + 2 * groups);
    const Values parts = node_.optional_input(1)
                             ? Values{first, node_.input(1), node_.input(2)}
                             : split(first, 2, {heads * size, groups * size, groups * size});
    const Value q = placed(normalized(split_heads(parts[0], heads), 14, "q_norm_epsilon"));
    const Value k = placed(normalized(split_heads(parts[1], groups), 15, "k_norm_epsilon"));
    const Value v = split_heads(parts[2], groups);
    const Value keys = written(k, 3), values = written(v, 4);
    const auto filled = [&](Value cache) { return slice_axis(cache, 2, 0, total_); };
    return {is_prompt() ? attend(q, k, v) : attend(q, filled(keys), filled(values)), keys, values};
  }

 private:
  bool is_prompt() const { return total_ == steps_; }

  Value normalized(Value x, size_t weight, std::string_view own_epsilon) const {
    const auto shared = static_cast<float>(node_.attribute("qk_norm_epsilon", 1e-6f));
    const auto epsilon = static_cast<float>(node_.attribute(own_epsilon, shared));
    if (!node_.optional_input(weight)) return x;
    return lower_as(node_, "RMSNormalization", {x, node_.input(weight)}, {{"epsilon", epsilon}})[0];
  }

  Value placed(Value x) const {
    const bool is_interleaved = node_.attribute("rotary_interleaved", false);
    if (!node_.attribute("do_rotary", false)) return x;
    const Value cosines = node_.input(7, {.rank = 2}), sines = node_.input(8, {.rank = 2});
    require_type(sines.type(), cosines.type(), "the table of sines");
    require<InputError>(steps_ <= cosines.shape()[0],
                        "there are {} tokens, but the model has positions for {}", steps_,
                        cosines.shape()[0]);
    Value ids = cast(places_, DType::i64);
    if (node_.optional_input(9)) {
      // In a prompt, onnxruntime counts on from the very first position in every sample.
      const Value given = node_.input(9, {.rank = 2});
      ids = is_prompt() ? ids + pick(pick(given, 0, 0), 0, 0) : given;
    }
    ids = check_range(ids, cosines.shape()[0] - 1, "position");
    return rotate_pairs(x, gather(cosines, ids, 0), gather(sines, ids, 0), is_interleaved);
  }

  /// Returns the cache with the new rows after each sample's own.
  Value written(Value x, size_t past) const {
    if (is_prompt()) return fit_axis(x, 2, rows_);
    const Value cache = fit_axis(node_.input(past, {.rank = 4}), 2, rows_);
    const Shape heads = {batch_, x.shape()[1], 1};
    const Value starts = reshape(iota(node_.graph(), element_count(heads)), heads);
    const Value rows = starts * real(rows_) + unsqueeze(cast(places_, DType::i64), 1);
    return reshape(
        scatter(Combine::replace, flatten(cache, 3), reshape(rows, {rows.size()}), flatten(x, 3)),
        cache.shape());
  }

  Value visible_keys() const {
    const Value key = iota(node_.graph(), total_, lengths_.dtype());
    const Value query = reshape(places_, {places_.shape()[0], 1, steps_, 1});
    // onnxruntime's builder keeps only the sums of the attention mask, which is right for padding
    // at the end alone. The mask itself gives the same there, and is right for any padding.
    const Value mask = is_prompt() ? mask_behind(node_.input(5), {batch_, total_}) : Value();
    const Value exists = mask ? less(0, cast(mask, key.dtype())) : less(key, lengths_);
    Value visible = reshape(exists, {batch_, 1, 1, total_});
    if (node_.attribute("causal", true)) visible = logical_and(visible, less_equal(key, query));
    const int64_t window = node_.attribute("local_window_size", -1);
    return window < 0 ? visible : logical_and(visible, less(query - real(window), key));
  }

  Value attend(Value q, Value k, Value v) const {
    const double given = node_.attribute("scale", 0.0f), cap = node_.attribute("softcap", 0.0f);
    const double scale = given != 0 ? given : 1 / std::sqrt(real(q.shape()[3]));
    Value scores = grouped_matmul(q * scale, transpose_matrices(k));
    if (cap > 0) scores = cap * tanh(scores / cap);
    if (node_.optional_input(10)) {
      const Value bias = slice_axis(node_.input(10, {.rank = 4}), 3, 0, total_);
      scores = scores + broadcast_to(bias, scores.shape());
    }
    scores = select(visible_keys(), scores, -INFINITY);

    // A sink is one more key, whose value is zero.
    const bool is_smooth = node_.attribute("smooth_softmax", 0) == 1;
    Value sink = node_.optional_input(11);
    if (!sink && is_smooth) sink = full(node_.graph(), {q.dtype(), {1}}, 0);
    if (sink) {
      const Shape column = with_size(scores.shape(), 3, 1);
      scores = concat({scores, broadcast_to(along_axis(sink, scores, 1), column)}, 3);
    }
    const Value weights = emit(Softmax{3, Softmax::Guard::masked}, scores);
    return join_heads(grouped_matmul(slice_axis(weights, 3, 0, total_), v));
  }

  const OnnxNode& node_;
  int64_t batch_, steps_, total_, rows_;
  /// Each sample's tokens, old and new, and the old ones alone. Both are floats, [batch, 1].
  Value lengths_, cached_;
  /// The row of the cache for each new token, [batch or 1, steps].
  Value places_;
};

Values lower_group_query_attention(const OnnxNode& node) {
  require_absent(node, 12, "k_scale");
  require_absent(node, 13, "v_scale");
  require_absent(node, 16, "query_seqlens");
  require_off(node, "qk_output");
  require_off(node, "sliding_window_cache");
  node.choice("k_quant_type", {"NONE"});
  node.choice("v_quant_type", {"NONE"});
  node.ignore("kv_cache_bit_width");
  return GroupQueryAttention(node).lower();
}

constexpr Lowering rows[] = {
    {.op = "com.microsoft.GroupQueryAttention",
     .lower = lower_group_query_attention,
     .fixed_inputs = input_set({7, 8}),
     .in_f32 = true},
};

}  // namespace

constinit const Lowerings group_query_attention_ops = rows;

}  // namespace taut
