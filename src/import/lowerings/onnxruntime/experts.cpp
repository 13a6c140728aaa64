// onnxruntime's mixture of experts. Shapes are static, so every expert sees every token, and those
// that the router has not chosen get a weight of 0.

#include "import/lowerings/common.hpp"
#include "import/lowerings/delegation.hpp"
#include "import/lowerings/parts.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/selection.hpp"
#include "ops/softmax.hpp"

namespace taut {
namespace {

/// Returns [tokens, experts].
Value routing_weights(const OnnxNode& node) {
  const Value logits = node.input(1, {.rank = 2}), all = softmax(logits, 1);
  const Value chosen = emit(TopIndices{1, node.attribute("k", 1)}, logits);
  Value weights = gather_elements(all, chosen, 1);
  if (node.attribute("normalize_routing_weights", false)) weights = weights / sum(weights, {1});
  return scatter_add_elements(full_like(all, 0), chosen, weights, 1);
}

/// Applies each expert's matrix, and the bias that follows it among the inputs.
Value layer(const OnnxNode& node, Value x, size_t index) {
  const Value y = matmul(x, transpose_matrices(node.input(index, {.rank = 3})));
  return node.optional_input(index + 1) ? y + unsqueeze(node.input(index + 1, {.rank = 2}), 1) : y;
}

Value hidden_layer(const OnnxNode& node, Value x) {
  const std::string_view kind =
      node.choice("activation_type", {"relu", "gelu", "silu", "swiglu", "identity"});
  const int64_t fusion = node.attribute("swiglu_fusion", 0);
  const double alpha = node.attribute("activation_alpha", 1.0f),
               beta = node.attribute("activation_beta", 0.0f),
               limit = node.attribute("swiglu_limit", INFINITY);
  const Value first = layer(node, x, 2);
  if (kind != "swiglu") {
    const Value y = kind == "relu"   ? relu(first)
                    : kind == "gelu" ? elementwise(Function::gelu_tanh, {first})
                    : kind == "silu" ? first * sigmoid(first)
                                     : first;
    return node.optional_input(6) ? y * layer(node, x, 6) : y;
  }
  require<UnsupportedError>(fusion == 1, "swiglu_fusion={} is not supported", fusion);
  const Value pairs =
      reshape(first, joined(part_of(first.shape(), 0, 2), {first.shape()[2] / 2, 2}));
  const Value gate = at_most(pick(pairs, 3, 0), limit);
  return gate * sigmoid(alpha * gate) * (clamp(pick(pairs, 3, 1), -limit, limit) + beta);
}

Values lower_mixture(const OnnxNode& node) {
  require_off(node, "use_sparse_mixer");
  require_off(node, "swiglu_limit_after_activation");
  const Value x = node.input(0, {.least_rank = 2});
  const Value results = layer(node, hidden_layer(node, flatten(x, x.rank() - 1)), 4);
  const Value weights = unsqueeze(transpose_matrices(routing_weights(node)), 2);
  return {reshape(sum(results * weights, {0}), x.shape())};
}

constexpr Lowering rows[] = {{.op = "com.microsoft.MoE", .lower = lower_mixture, .in_f32 = true}};

}  // namespace

constinit const Lowerings expert_ops = rows;

}  // namespace taut
