// The layers that onnxruntime's optimisers fuse. They are taken apart, since the passes fuse anew.

#include "import/lowerings/common.hpp"
#include "import/lowerings/delegation.hpp"
#include "import/lowerings/parts.hpp"
#include "import/lowerings/quantization.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"

namespace taut {
namespace {

Value plus(Value x, Value addend) { return addend ? x + broadcast_to(addend, x.shape()) : x; }

Value normalized(const OnnxNode& node, std::string_view op, const Values& inputs) {
  const auto epsilon = static_cast<float>(node.attribute("epsilon", 1e-12f));
  return lower_as(node, op, inputs, {{"epsilon", epsilon}})[0];
}

Values lower_simplified_norm(const OnnxNode& node) {
  return lower_as(node, "RMSNormalization", {node.input(0), node.input(1)},
                  attributes_except(node, {}));
}

// The last output of these two is the residual stream. Those before it are statistics for training.

Values lower_skip_norm(const OnnxNode& node) {
  const Value sum = plus(plus(node.input(0), node.input(1)), node.optional_input(4));
  const Values inputs = {sum, node.input(2), node.optional_input(3)};
  return {normalized(node, "LayerNormalization", inputs), {}, {}, sum};
}

Values lower_skip_simplified_norm(const OnnxNode& node) {
  const Value sum = plus(plus(node.input(0), node.input(1)), node.optional_input(3));
  return {normalized(node, "RMSNormalization", {sum, node.input(2)}), {}, {}, sum};
}

/// The second output counts the ones in each row of the mask. In the quantised form, inputs 2 to 6
/// have their scales from input 8 on, and their zero points from input 13 on.
template <bool is_quantized>
Values lower_embed_norm(const OnnxNode& node) {
  node.ignore("mask_index_type");
  const auto as_floats = [&](size_t index, Value x) {
    return is_quantized ? centred(node, x, node.scalar(index + 11)) * node.scalar(index + 6) : x;
  };
  const auto look_up = [&](size_t table, Value ids) {
    const Value rows = node.input(table, {.rank = 2});
    return as_floats(table, gather(rows, check_range(ids, rows.shape()[0] - 1, "id"), 0));
  };
  const Value ids = node.input(0, {.rank = 2});
  const Value places = is_quantized ? Value() : node.optional_input(8);
  const int64_t steps = ids.shape()[1], most = node.input(3, {.rank = 2}).shape()[0];
  require<InputError>(places || steps <= most,
                      "there are {} tokens, but the model has positions for {}", steps, most);
  Value embedded =
      plus(look_up(2, ids),
           places ? look_up(3, places) : as_floats(3, slice_axis(node.input(3), 0, 0, steps)));
  if (node.optional_input(1)) embedded = plus(embedded, look_up(4, node.input(1)));
  const Value mask = node.optional_input(7) ? cast(node.input(7, {.rank = 2}), DType::f32)
                                            : full(node.graph(), {DType::f32, ids.shape()}, 0);
  const Values inputs = {embedded, as_floats(5, node.input(5)), as_floats(6, node.input(6))};
  return {normalized(node, "LayerNormalization", inputs),
          cast(pick(sum(mask, {1}), 1, 0), DType::i32), embedded};
}

template <Function gelu>
Values lower_gelu(const OnnxNode& node) {
  return {elementwise(gelu, {plus(node.input(0), node.optional_input(1))})};
}

Values lower_quick_gelu(const OnnxNode& node) {
  return {node.input(0) * sigmoid(node.attribute("alpha", 1.702f) * node.input(0))};
}

Values lower_split_gelu(const OnnxNode& node) {
  const Values halves = split_last(plus(node.input(0, {.least_rank = 1}), node.input(1)), 2);
  return {halves[0] * elementwise(Function::gelu, {halves[1]})};
}

Values lower_bias_add(const OnnxNode& node) {
  return {plus(plus(node.input(0), node.input(1)), node.input(2))};
}

Values lower_fused_matmul(const OnnxNode& node) {
  const auto operand = [&](size_t index, std::string_view batch, std::string_view matrices) {
    Value x = node.input(index);
    if (node.attribute(batch, false) && x.rank() > 2) x = move_axis(x, 0, x.rank() - 2);
    return node.attribute(matrices, false) && x.rank() > 1 ? transpose_matrices(x) : x;
  };
  return {node.attribute("alpha", 1.0f) *
          matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"))};
}

Values lower_fused_gemm(const OnnxNode& node) {
  const Value y = lower_as(node, "Gemm", {node.input(0), node.input(1), node.optional_input(2)},
                           attributes_except(node, {"activation", "activation_alpha",
                                                    "activation_beta", "activation_gamma"}))[0];
  OnnxAttributes settings;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const auto* value = node.find_attribute<float>("activation_" + name))
      settings.push_back({name, *value});
  }
  return lower_as(node, node.attribute<std::string>("activation"), {y}, settings);
}

Values lower_fused_conv(const OnnxNode& node) {
  const Value y =
      plus(lower_as(node, "Conv", {node.input(0), node.input(1), node.optional_input(2)},
                    attributes_except(node, {"activation", "activation_params"}))[0],
           node.optional_input(3));
  const auto* activation = node.find_attribute<std::string>("activation");
  const auto* given = node.find_attribute<std::vector<float>>("activation_params");
  const std::vector<float> numbers = given ? *given : std::vector<float>();
  if (!activation) return {y};
  if (*activation == "Clip" && numbers.size() == 2) return {clamp(y, numbers[0], numbers[1])};
  OnnxAttributes settings;
  for (const float number : numbers)
    settings.push_back({settings.empty() ? "alpha" : "beta", number});
  return lower_as(node, *activation, {y}, settings);
}

Value channels_first(Value x) { return move_axis(x, x.rank() - 1, 1); }
Value channels_last(Value x) { return move_axis(x, 1, x.rank() - 1); }

Values lower_channels_last_conv(const OnnxNode& node) {
  const Values inputs = {channels_first(node.input(0, {.least_rank = 3})),
                         channels_first(node.input(1, {.least_rank = 3})), node.optional_input(2)};
  return {channels_last(lower_as(node, "Conv", inputs, attributes_except(node, {}))[0])};
}

Values lower_group_norm(const OnnxNode& node) {
  const bool is_last = node.attribute("channels_last", true);
  const Value x = node.input(0, {.least_rank = 2});
  OnnxAttributes settings = attributes_except(node, {"activation", "channels_last", "groups"});
  settings.push_back({"num_groups", node.attribute<int64_t>("groups")});
  Value y = lower_as(node, "GroupNormalization",
                     {is_last ? channels_first(x) : x, node.input(1), node.input(2)}, settings)[0];
  if (is_last) y = channels_last(y);
  return {node.attribute("activation", false) ? y * sigmoid(y) : y};
}

constexpr Lowering rows[] = {
    {.op = "SimplifiedLayerNormalization", .lower = lower_simplified_norm},
    {.op = "com.microsoft.BiasAdd", .lower = lower_bias_add, .in_f32 = true},
    {.op = "com.microsoft.BiasGelu", .lower = lower_gelu<Function::gelu>, .in_f32 = true},
    {.op = "com.microsoft.BiasSplitGelu", .lower = lower_split_gelu, .in_f32 = true},
    {.op = "com.microsoft.EmbedLayerNormalization", .lower = lower_embed_norm<false>},
    {.op = "com.microsoft.FastGelu", .lower = lower_gelu<Function::gelu_tanh>, .in_f32 = true},
    {.op = "com.microsoft.FusedConv", .lower = lower_fused_conv, .in_f32 = true},
    {.op = "com.microsoft.FusedGemm", .lower = lower_fused_gemm, .in_f32 = true},
    {.op = "com.microsoft.FusedMatMul", .lower = lower_fused_matmul, .in_f32 = true},
    {.op = "com.microsoft.Gelu", .lower = unary<Function::gelu>},
    {.op = "com.microsoft.GroupNorm", .lower = lower_group_norm, .in_f32 = true},
    {.op = "com.microsoft.NhwcConv", .lower = lower_channels_last_conv, .in_f32 = true},
    {.op = "com.microsoft.QEmbedLayerNormalization",
     .lower = lower_embed_norm<true>,
     .learnable_inputs = 0},
    {.op = "com.microsoft.QuickGelu", .lower = lower_quick_gelu, .in_f32 = true},
    {.op = "com.microsoft.SkipLayerNormalization", .lower = lower_skip_norm, .in_f32 = true},
    {.op = "com.microsoft.SkipSimplifiedLayerNormalization",
     .lower = lower_skip_simplified_norm,
     .in_f32 = true},
};

}  // namespace

constinit const Lowerings onnxruntime_fusion_ops = rows;

}  // namespace taut
