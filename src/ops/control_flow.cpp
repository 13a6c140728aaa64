#include "ops/control_flow.hpp"

#include <algorithm>

#include "ir/evaluate.hpp"
#include "ops/constant.hpp"
#include "ops/indexing.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"

// The gradient rules of If and Loop are in region_gradients.cpp.

namespace taut {

Types If::infer(const Types& operands) const {
  require(!operands.empty(), "an if needs a condition");
  require_type(operands[0], {DType::boolean, {}}, "the condition");
  const Types arguments(operands.begin() + 1, operands.end());
  Types results = result_types(then_body, arguments);
  const Types others = result_types(else_body, arguments);
  require(results.size() == others.size(), "one branch has {} results, but the other has {}",
          results.size(), others.size());
  for (size_t i = 0; i < results.size(); ++i) {
    require(results[i] == others[i], "result {} is {} in one branch, but {} in the other", i,
            results[i], others[i]);
  }
  return results;
}

void If::evaluate(const Evaluation& op) const {
  evaluate_region(op.in[0].integer(0) != 0 ? *then_body : *else_body, {op.in.subspan(1), op.out});
}

Types Loop::infer(const Types& operands) const {
  require(operands.size() >= 2, "a loop needs a trip count and a condition");
  require(max_trips >= -1, "max_trips must be a count or -1, but is {}", max_trips);
  require_type(operands[0], {DType::i64, {}}, "the trip count");
  require_type(operands[1], {DType::boolean, {}}, "the condition");
  const Types next = result_types(body, operands);
  require(!next.empty() && next.size() < operands.size(),
          "the body must return a condition, and at most one value for each that it takes");
  require_type(next[0], operands[1], "the body's condition");
  for (size_t i = 1; i < next.size(); ++i) {
    require(next[i] == operands[i + 1], "carried value {} enters the body as {}, but leaves as {}",
            i - 1, operands[i + 1], next[i]);
  }
  return {next.begin() + 1, next.end()};
}

void Loop::evaluate(const Evaluation& op) const {
  std::vector<Tensor> state = borrow_tensors(op.in);
  for (int64_t trip = 0; trip < op.in[0].integer(0) && state[1].item() != 0; ++trip) {
    require_trip_allowed(trip, max_trips);
    state[0] = Tensor(Shape(), Ints{trip});
    std::ranges::move(taut::evaluate(*body, state), state.begin() + 1);
  }
  store_tensors(std::span(state).subspan(2), op.out);
}

void require_trip_allowed(int64_t iteration, int64_t max_trips) {
  require<TripLimitError>(
      max_trips < 0 || iteration < max_trips,
      "a loop has not ended after {} trips, which is all that there is room for\n  "
      "hint: raise max_trips.",
      max_trips);
}

TensorType SetRow::infer(const TensorType& stack, const TensorType& index,
                         const TensorType& row) const {
  require_type(index, {DType::i64, {}}, "the index");
  require_type(row, Gather{0}.infer(stack, index), "the row");
  return stack;
}

Gradients SetRow::gradient(const Backward& op) const {
  const Value dy = op.output_gradient(), index = op.input(1), drow = gather(dy, index, 0);
  return {emit(SetRow{}, dy, index, full_like(drow, 0)), {}, drow};
}

void SetRow::evaluate(const Evaluation& op) const {
  const In& row = op.in[2];
  const int64_t index = op.in[1].integer(0), rows = op.in[0].shape()[0];
  ensure(0 <= index && index < rows, "row {} of {} was not checked", index, rows);
  copy_elements(op.in[0], op.out[0]);
  std::copy_n(row.address(), row.type->byte_size(), op.out[0].mutable_address(index * row.size()));
}

}  // namespace taut
