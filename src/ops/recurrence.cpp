#include "ops/recurrence.hpp"

#include <algorithm>

#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

Values some_of(const Values& values, int64_t first, int64_t count) {
  return part_of(values, first, first + count);
}

/// Checks the cell's types, and returns how many results it has.
int64_t check_cell(const Region& cell, const RecurrenceSizes& n, DType dtype) {
  const int64_t count = n.gates + n.states + n.sequences;
  require(cell && std::ssize(cell->inputs()) == count, "the cell must have {} inputs", count);
  const Types results = Map{cell}.infer(Types(count, {dtype, {}}));
  for (const TensorType& result : results)
    require_type(result, {dtype, {}}, "each result of the cell");
  return std::ssize(results);
}

Values run_cell(const Region& cell, const Values& in, int64_t time, Value sums,
                const Values& states) {
  const RecurrenceSizes n(types_of(in));
  Values arguments;
  for (int64_t i = 0; i < n.gates; ++i)
    arguments.push_back(slice_axis(sums, 1, i * n.units, n.units));
  arguments = joined({arguments, states});
  for (const Value sequence : some_of(in, 2 + n.states, n.sequences))
    arguments.push_back(pick(sequence, 0, time));
  return Map{cell}.expand(arguments);
}

/// The cell of a RecurrenceGradient. Its further results are for the sequences that are `wanted`.
Region differentiate_cell(const Split& split, const RecurrenceSizes& n,
                          const std::vector<bool>& wanted) {
  Graph body;
  const auto add_inputs = [&](int64_t count) {
    return add_inputs_like(body, Values(count, split.forward->inputs()[0]));
  };
  Values inputs = add_inputs(n.gates), seeds = add_inputs(n.states);
  inputs = joined({inputs, add_inputs(n.states + n.sequences)});
  seeds.insert(seeds.begin(), add_inputs(1)[0]);
  const Values outputs = inline_region(body, *split.forward, inputs);

  const Values gradients =
      inline_region(body, *split.backward, split.backward_operands(inputs, outputs, seeds));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto found = std::ranges::find(split.targets, i);
    if (!wanted[i]) continue;
    body.outputs.push_back({"", found == split.targets.end()
                                    ? full_like(inputs[i], 0)
                                    : gradients[found - split.targets.begin()]});
  }
  return std::make_shared<const Graph>(editable_copy(body));
}

}  // namespace

RecurrenceSizes::RecurrenceSizes(const Types& operands) {
  require(operands.size() > 2 && operands[0].rank() == 3 && operands[1].rank() == 2 &&
              operands[0].size() > 0 && operands[1].size() > 0,
          "a recurrence needs addends, weights and a state, none of them empty");
  require_float(operands[0]);
  const DType dtype = operands[0].dtype;
  steps = operands[0].shape[0], batch = operands[0].shape[1], units = operands[1].shape[1];
  gates = operands[1].shape[0] / units;
  require_type(operands[0], {dtype, {steps, batch, gates * units}}, "the addends");
  require_type(operands[1], {dtype, {gates * units, units}}, "the weights");
  for (size_t i = 2; i < operands.size(); ++i) {
    const bool is_state = i == 2 || (sequences == 0 && operands[i].rank() == 2);
    ++(is_state ? states : sequences);
    require_type(operands[i], {dtype, is_state ? Shape{batch, units} : Shape{steps, batch, units}},
                 is_state ? "each state" : "each sequence");
  }
}

Types Recurrence::infer(const Types& operands) const {
  const RecurrenceSizes n(operands);
  const TensorType sequence = {operands[0].dtype, {n.steps, n.batch, n.units}};
  require(check_cell(cell, n, sequence.dtype) == 1 + n.states,
          "the cell must give y and the states");
  Types results(1 + n.states, operands[2]);
  results[0] = sequence;
  if (!keeps) return results;
  results.push_back(operands[0]);
  results.insert(results.end(), n.states, sequence);
  return results;
}

Gradients Recurrence::gradient(const Backward& op) const {
  const RecurrenceSizes n(types_of(op.inputs()));
  for (size_t i = 1 + n.states; i < op.outputs().size(); ++i)
    ensure(!op.output_gradient(i), "what a recurrence keeps has no gradient");
  std::vector<bool> wanted(n.gates + n.states, true);
  for (int64_t i = 0; i < n.sequences; ++i) wanted.push_back(op.needs(2 + n.states + i));
  const Split& split = op.split(cell, {std::vector(1 + n.states, true), wanted});
  const Values kept = op.augment(Op(Recurrence{cell, is_reversed, true}), op.inputs());
  const auto seed = [&](int64_t i) {
    return op.output_gradient(i) ? op.output_gradient(i) : full_like(op.output(i), 0);
  };

  Values operands = {kept[1 + n.states], op.input(1)};
  for (int64_t i = 1; i <= n.states; ++i) operands.push_back(seed(i));
  operands = joined({operands,
                     some_of(kept, 2 + n.states, n.states),
                     some_of(op.inputs(), 2 + n.states, n.sequences),
                     {seed(0)}});
  const Values results =
      emit_all(RecurrenceGradient{differentiate_cell(split, n, wanted), is_reversed}, operands);

  const auto rows_of = [&](Value x) { return reshape(x, {n.steps * n.batch, x.shape()[2]}); };
  Gradients gradients = {
      results[0], matmul(transpose_matrices(rows_of(results[0])), rows_of(kept[2 + n.states]))};
  auto next = results.begin() + 1;
  for (size_t i = n.gates; i < wanted.size(); ++i)
    gradients.push_back(wanted[i] ? *next++ : Value());
  return gradients;
}

void Recurrence::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& in) {
    const RecurrenceSizes n(types_of(in));
    Values states = some_of(in, 2, n.states);
    // y, the sums, and each state.
    std::vector rows(2 + n.states, Values(n.steps));
    for (int64_t i = 0; i < n.steps; ++i) {
      const int64_t time = is_reversed ? n.steps - 1 - i : i;
      rows[1][time] = pick(in[0], 0, time) + matmul(states[0], transpose_matrices(in[1]));
      for (int64_t k = 0; k < n.states; ++k) rows[2 + k][time] = states[k];
      const Values next = run_cell(cell, in, time, rows[1][time], states);
      rows[0][time] = next[0];
      states = some_of(next, 1, n.states);
    }
    states.insert(states.begin(), stack(rows[0]));
    for (size_t i = 1; keeps && i < rows.size(); ++i) states.push_back(stack(rows[i]));
    return states;
  });
}

Types RecurrenceGradient::infer(const Types& operands) const {
  const RecurrenceSizes n(operands);
  const int64_t more = check_cell(cell, n, operands[0].dtype) - n.gates - n.states;
  require(more >= 0, "the cell must give the gradients of the sums and the states");
  Types results(1 + n.states, operands[2]);
  results[0] = operands[0];
  results.insert(results.end(), more, {operands[0].dtype, {n.steps, n.batch, n.units}});
  return results;
}

void RecurrenceGradient::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& in) {
    const RecurrenceSizes n(types_of(in));
    Values states = some_of(in, 2, n.states);
    // dsums, and each further result.
    std::vector rows(op.out.size() - n.states, Values(n.steps));
    for (int64_t i = 0; i < n.steps; ++i) {
      const int64_t time = is_reversed ? i : n.steps - 1 - i;
      const Values next = run_cell(cell, in, time, pick(in[0], 0, time), states);
      rows[0][time] = concat(some_of(next, 0, n.gates), 1);
      states = some_of(next, n.gates, n.states);
      states[0] = states[0] + matmul(rows[0][time], in[1]);
      for (size_t k = 1; k < rows.size(); ++k) rows[k][time] = next[n.gates + n.states + k - 1];
    }
    states.insert(states.begin(), stack(rows[0]));
    for (size_t i = 1; i < rows.size(); ++i) states.push_back(stack(rows[i]));
    return states;
  });
}

}  // namespace taut
