// Each step is a product and a Map. The states are updated in place, in the results that return
// them.

#include "ops/recurrence.hpp"

#include "cuda/kernels.hpp"

namespace taut::cuda {
namespace {

/// The arrays that the forward and the backward steps share.
struct Steps {
  Steps(const Node& node, KernelBuilder& builder)
      : n(types_of(node.operands)),
        weights(matrix_operand(builder, 1)),
        operands(builder.operands()) {
    for (int64_t i = 0; i < n.states; ++i)
      builder.copy(operands[2 + i], states.emplace_back(builder.result(1 + i)));
  }

  Arrays gates_of(const Array& sums) const {
    Arrays all;
    for (int64_t i = 0; i < n.gates; ++i) all.push_back(sums.slice(1, i * n.units, n.units));
    return all;
  }

  Arrays cell_operands(const Array& sums, int64_t time) const {
    Arrays all = gates_of(sums);
    all.insert(all.end(), states.begin(), states.end());
    for (size_t i = 2 + n.states; i < operands.size(); ++i) all.push_back(operands[i].pick(time));
    return all;
  }

  RecurrenceSizes n;
  Array weights;
  Arrays operands, states;
};

void build_forward(const Recurrence& op, const Node& node, KernelBuilder& builder) {
  const Steps steps(node, builder);
  const RecurrenceSizes& n = steps.n;
  const Array& addends = steps.operands[0];
  const Array all_sums =
      op.keeps ? builder.result(1 + n.states) : builder.scratch(addends.dtype, addends.shape);
  builder.copy(addends, all_sums);
  for (int64_t i = 0; i < n.steps; ++i) {
    const int64_t time = op.is_reversed ? n.steps - 1 - i : i;
    add_product(builder, steps.states[0], steps.weights.transposed(), all_sums.pick(time), true);
    for (int64_t k = 0; op.keeps && k < n.states; ++k)
      builder.copy(steps.states[k], builder.result(2 + n.states + k).pick(time));
    Arrays results = {builder.result(0).pick(time)};
    results.insert(results.end(), steps.states.begin(), steps.states.end());
    add_map(builder, *op.cell, steps.cell_operands(all_sums.pick(time), time), results);
  }
}

void build_gradient(const RecurrenceGradient& op, const Node& node, KernelBuilder& builder) {
  const Steps steps(node, builder);
  const RecurrenceSizes& n = steps.n;
  for (int64_t i = 0; i < n.steps; ++i) {
    const int64_t time = op.is_reversed ? i : n.steps - 1 - i;
    const Array dsums = builder.result(0).pick(time);
    Arrays results = steps.gates_of(dsums);
    results.insert(results.end(), steps.states.begin(), steps.states.end());
    for (size_t k = 1 + n.states; k < node.types.size(); ++k)
      results.push_back(builder.result(k).pick(time));
    add_map(builder, *op.cell, steps.cell_operands(steps.operands[0].pick(time), time), results);
    add_product(builder, dsums, steps.weights, steps.states[0], true);
  }
}

}  // namespace

bool build_recurrence(const Node& node, KernelBuilder& builder) {
  if (const auto* op = node.op.as<Recurrence>()) return build_forward(*op, node, builder), true;
  if (const auto* op = node.op.as<RecurrenceGradient>())
    return build_gradient(*op, node, builder), true;
  return false;
}

}  // namespace taut::cuda
