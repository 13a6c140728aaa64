// cuDNN's attention. It has no f32 form, draws its own dropout, and does not say what a row without
// keys gives. So it runs only where products may round, and the mask is absent or causal.

#include "cuda/kernels.hpp"
#include "ops/attention.hpp"
#include "ops/constant.hpp"
#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

/// Whether query i sees the keys up to i, and only those.
bool is_causal(const Attention& op, const Values& operands) {
  const int64_t queries = operands[0].shape().end()[-2];
  if (op.has_fill &&
      !(uniform_value(operands[op.fill_operand()]).value_or(0) <= Attention::hiding_bias))
    return false;
  Value spans = operands[op.spans_operand()];
  while (spans.defined_by<Broadcast>() || spans.defined_by<Reshape>()) {
    if (spans.rank() < 2 || part_of(spans.shape(), spans.rank() - 2) != Shape{queries, 2})
      return false;
    spans = spans.operand(0);
  }
  const Constant* const table = spans.defined_by<Constant>();
  if (!table || spans.size() != 2 * queries || operands[1].shape().end()[-2] != queries)
    return false;
  const Ints bounds = to_ints(table->value);
  for (int64_t i = 0; i < queries; ++i) {
    if (bounds[2 * i] > 0 || std::min(bounds[2 * i + 1], queries) != i + 1) return false;
  }
  return true;
}

/// [batch, heads, rows, features]
Shape with_four_axes(const Shape& shape) {
  const int rank = static_cast<int>(shape.size()), first = std::max(rank - 3, 0);
  return {element_count(part_of(shape, 0, first)), rank > 2 ? shape[first] : 1, shape[rank - 2],
          shape[rank - 1]};
}

}  // namespace

bool build_flash_attention(const Node& node, KernelBuilder& builder) {
  const auto* gradient = node.op.as<AttentionGradient>();
  const Attention* op = gradient ? &gradient->forward : node.op.as<Attention>();
  if (!op || !op->rounds || op->has_bias || op->has_dropout || op->has_term ||
      node.operands[1].size() == 0 || (op->has_spans && !is_causal(*op, node.operands)))
    return false;
  const Arrays operands = builder.operands();
  const auto plan = [&](FlashAttention::Pass pass) {
    return builder.setting().gpu.plan(
        FlashAttention{pass, with_four_axes(operands[0].shape), with_four_axes(operands[1].shape),
                       with_four_axes(operands[2].shape), static_cast<float>(op->scale),
                       op->has_spans},
        builder.setting().scratch_limit);
  };
  using enum FlashAttention::Pass;
  const std::optional<Routine> first = plan(gradient ? forward_that_keeps : forward);
  const std::optional<Routine> second = gradient ? plan(backward) : first;
  if (!first || !second) return false;

  const auto rounded = [&](const Array& x) {
    const Array narrow = builder.scratch(DType::bf16, x.shape);
    builder.copy(x, narrow);
    return narrow;
  };
  const Shape rows = part_of(operands[0].shape, 0, operands[0].rank() - 1);
  Arrays tensors = {rounded(operands[0]), rounded(operands[1]), rounded(operands[2]),
                    builder.scratch(DType::bf16, joined(rows, {operands[2].shape.back()}))};
  if (gradient) tensors.push_back(builder.scratch(DType::f32, rows));
  builder.add(*first, tensors);
  if (gradient) {
    tensors.push_back(rounded(operands.back()));
    for (size_t i = 0; i < 3; ++i)
      tensors.push_back(builder.scratch(DType::bf16, operands[i].shape));
    builder.add(*second, tensors);
  }
  for (size_t i = 0; i < node.types.size(); ++i)
    builder.copy(tensors[tensors.size() - node.types.size() + i],
                 builder.result_like(i, operands[i]));
  builder.kernel.depends_on_values = op->has_spans;
  builder.kernel.flops = 2 * element_count(rows) * operands[1].shape.end()[-2] *
                         (operands[0].shape.back() + operands[2].shape.back()) * (gradient ? 2 : 1);
  return true;
}

}  // namespace taut::cuda
