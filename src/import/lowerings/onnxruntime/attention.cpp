// onnxruntime's attention for encoders, and for decoders whose cache grows.

#include "import/lowerings/common.hpp"
#include "import/lowerings/delegation.hpp"
#include "import/lowerings/heads.hpp"
#include "import/lowerings/parts.hpp"
#include "import/lowerings/quantization.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/softmax.hpp"

namespace taut {
namespace {

/// The mask holds each sample's length, or all ends and then all starts, or a flag for each key and
/// perhaps for each query.
Value visible_keys(Value mask, Value scores) {
  const int64_t batch = scores.shape()[0];
  const Value key = positions(scores, 3), numbers = cast(mask, key.dtype());
  if (mask.rank() == 2 || mask.rank() == 3) {
    const Value flags = unsqueeze(less(0, numbers), 1);
    return mask.rank() == 2 ? unsqueeze(flags, 1) : flags;
  }
  require<UnsupportedError>(mask.rank() == 1 && (mask.size() == batch || mask.size() == 2 * batch),
                            "a mask of the type {} is not supported for {} samples", mask.type(),
                            batch);
  const auto bound = [&](int64_t first) {
    return along_axis(slice_axis(numbers, 0, first, batch), scores, 0);
  };
  const Value before_end = less(key, bound(0));
  return mask.size() == batch ? before_end : logical_and(before_end, less_equal(bound(batch), key));
}

/// The mask is added, so a query that sees no key attends to them all. Both may be null.
Value attend(const OnnxNode& node, Value q, Value k, Value v, Value mask, Value bias,
             int64_t past) {
  const double given = node.attribute("scale", 0.0f),
               filter = node.attribute("mask_filter_value", -10000.0f);
  const double scale = given != 0 ? given : 1 / std::sqrt(real(q.shape()[3]));
  Value scores = matmul(q * scale, transpose_matrices(k));
  if (bias) scores = scores + broadcast_to(bias, scores.shape());
  if (mask) {
    const Value zero = full(node.graph(), {q.dtype(), {}}, 0);
    scores =
        scores + broadcast_to(select(visible_keys(mask, scores), zero, filter), scores.shape());
  }
  if (node.attribute("unidirectional", false)) {
    const Value key = positions(scores, 3), query = cast(positions(scores, 2), key.dtype());
    scores = select(less_equal(key, query + real(past)), scores, -INFINITY);
  }
  return join_heads(matmul(softmax(scores, 3), v));
}

/// An empty cache may have any shape, since a file need not state the size of a head.
Value after(Value past, Value x) { return past && past.size() > 0 ? concat({past, x}, 2) : x; }

/// Keys and values that are already in heads come from a cache, and so have had their bias.
Values lower_multi_head_attention(const OnnxNode& node) {
  require<UnsupportedError>(node.input(0).rank() == 3 && node.optional_input(2),
                            "packed queries, keys and values are not supported");
  require_absent(node, 8, "past_sequence_length");
  require_absent(node, 9, "cache_indirection");
  const auto heads = node.attribute<int64_t>("num_heads");
  const int64_t width = node.input(0).shape()[2];
  const Value bias = node.optional_input(3) ? node.input(3, {.rank = 1}) : Value();
  const Values biases = bias ? split(bias, 0, {width, width, bias.size() - 2 * width}) : Values(3);
  const auto in_heads = [&](size_t i) {
    const Value x = node.input(i);
    return x.rank() == 4 ? x : split_heads(bias ? x + biases[i] : x, heads);
  };
  const Value new_keys = in_heads(1), k = after(node.optional_input(6), new_keys);
  const Value v = after(node.optional_input(7), in_heads(2));
  return {attend(node, in_heads(0), k, v, node.optional_input(4), node.optional_input(5),
                 k.shape()[2] - new_keys.shape()[2]),
          k, v};
}

/// The past and the present stack the keys and the values.
Values attend_to_self(const OnnxNode& node, Value projected, Value mask, Value past, Value bias) {
  require_off(node, "do_rotary");
  require_off(node, "past_present_share_buffer");
  node.ignore("rotary_embedding_dim");
  const auto heads = node.attribute<int64_t>("num_heads");
  const Ints widths = node.attribute("qkv_hidden_sizes", Ints(3, projected.shape().back() / 3));
  require(widths.size() == 3, "qkv_hidden_sizes must have 3 entries, but has {}", widths.size());
  require(!past || (past.rank() == 5 && past.shape()[0] == 2),
          "the past must stack the keys and the values");
  const Values parts = split(projected, 2, widths);
  const auto with_past = [&](int i) {
    return after(past ? pick(past, 0, i) : past, split_heads(parts[1 + i], heads));
  };
  const Value q = split_heads(parts[0], heads), k = with_past(0), v = with_past(1);
  return {attend(node, q, k, v, mask, bias, k.shape()[2] - q.shape()[2]),
          node.wants_output(1) ? stack({k, v}) : Value()};
}

Values lower_attention(const OnnxNode& node) {
  require_absent(node, 6, "past_sequence_length");
  const Value product = matmul(node.input(0, {.rank = 3}), node.input(1, {.rank = 2}));
  return attend_to_self(node,
                        node.optional_input(2) ? product + node.input(2, {.rank = 1}) : product,
                        node.optional_input(3), node.optional_input(4), node.optional_input(5));
}

Values lower_quantized_attention(const OnnxNode& node) {
  const Value x = centred(node, node.input(0, {.rank = 3}), node.optional_scalar(6));
  const Value w = centred(node, node.input(1, {.rank = 2}), node.optional_input(7));
  const Value product =
      cast(matmul(x, w), node.input(3).dtype()) * (node.scalar(3) * node.input(4));
  return attend_to_self(node, product + node.input(2, {.rank = 1}), node.optional_input(5),
                        node.optional_input(8), {});
}

/// A single position is that of the first step.
Values lower_rotary_embedding(const OnnxNode& node) {
  require_off(node, "is_packed_batching");
  node.ignore("scale");
  const Value input = node.input(0), cosines = node.input(2, {.rank = 2});
  const int64_t turned = node.attribute("rotary_embedding_dim", 0), pairs = cosines.shape()[1];
  int64_t heads = node.attribute("num_heads", 0);
  require(pairs > 0 && 0 <= turned && turned <= 2 * pairs && turned % 2 == 0,
          "{} features cannot be turned by {}", turned, cosines.type());
  if (heads == 0 && input.rank() == 3) heads = input.shape()[2] / (2 * pairs);
  const Value x = input.rank() == 4 ? input : split_heads(input, heads);
  Value ids = node.input(1);
  if (ids.rank() < 2) ids = unsqueeze(node.scalar(1) + iota(node.graph(), x.shape()[2]), 0);
  ids = check_range(ids, cosines.shape()[0] - 1, "position");
  const auto rows = [&](size_t index) {
    require_type(node.input(index).type(), cosines.type(), "each table");
    return gather(slice_axis(node.input(index), 1, 0, turned > 0 ? turned / 2 : pairs), ids, 0);
  };
  const Value y = rotate_pairs(x, rows(2), rows(3), node.attribute("interleaved", false));
  return {input.rank() == 4 ? y : join_heads(y)};
}

constexpr Lowering rows[] = {
    {.op = "com.microsoft.Attention", .lower = lower_attention, .in_f32 = true},
    {.op = "com.microsoft.MultiHeadAttention", .lower = lower_multi_head_attention, .in_f32 = true},
    {.op = "com.microsoft.QAttention", .lower = lower_quantized_attention, .learnable_inputs = 3},
    {.op = "com.microsoft.RotaryEmbedding",
     .lower = lower_rotary_embedding,
     .learnable_inputs = 1,
     .in_f32 = true},
};

}  // namespace

constinit const Lowerings onnxruntime_attention_ops = rows;

}  // namespace taut
