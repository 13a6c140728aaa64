#include "kernels/matching.hpp"

#include <algorithm>

#include "ir/evaluate.hpp"
#include "ir/text.hpp"
#include "support/regions.hpp"

namespace taut {
namespace {

enum class Layout : uint8_t {
  dense,
  transposed,
  channels_last,
  strided,
  reversed,
  broadcast,
  mixed
};

/// A view with this type and layout, of a new input.
Value add_operand(Graph& graph, const TensorType& type, Layout layout) {
  const auto input = [&](const Shape& shape) {
    return graph.add_input("", TensorType{type.dtype, shape});
  };
  const int rank = type.rank();
  Shape shape = type.shape;
  Ints order = indices_up_to(rank), starts(rank, 0), steps(rank, 1);
  if (rank == 0) return input(shape);
  switch (layout) {
    case Layout::dense: break;
    case Layout::transposed: std::reverse(order.begin(), order.end()); break;
    case Layout::channels_last:
      if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
      break;
    case Layout::strided:  // Gaps between rows, which also start off a vector's boundary.
      shape.back() += 3;
      starts.back() = 1;
      return slice(input(shape), {starts, steps}, type.shape);
    case Layout::reversed:
      shape.back() *= 2;
      for (int axis = 0; axis < rank; ++axis) starts[axis] = shape[axis] - 1;
      steps.assign(rank, -1);
      steps.back() = -2;
      return slice(input(shape), {starts, steps}, type.shape);
    case Layout::broadcast:
      shape[graph.inputs().size() % 2 == 0 ? 0 : rank - 1] = 1;
      return broadcast_to(input(shape), type.shape);
    case Layout::mixed:
      return add_operand(graph, type, static_cast<Layout>(graph.inputs().size() % 5));
  }
  return transpose(input(permute(shape, order)), inverse_permutation(order));
}

}  // namespace

void expect_match(const Graph& graph, const std::vector<Tensor>& inputs,
                  const std::vector<Tensor>& expected, double tolerance) {
  for_each_runner(graph, [&](Runner& runner, const std::string& name) {
    if (testing::Test::HasFailure()) return;
    EXPECT_TRUE(are_close(runner.run(inputs), expected, tolerance)) << name << "\n"
                                                                    << print(graph).substr(0, 2000);
  });
}

void expect_match(const Cases& cases) {
  for (const Case& each : cases) {
    for (int layout = 0; layout <= static_cast<int>(Layout::mixed); ++layout) {
      Graph graph;
      Values operands;
      for (const TensorType& type : each.operands) {
        operands.push_back(add_operand(graph, type, static_cast<Layout>(layout)));
      }
      for (const Value y : each.formula(operands)) graph.outputs.push_back({"", y});
      const std::vector<Tensor> inputs = random_inputs(graph);
      std::vector<Tensor> expected = evaluate(graph, inputs);
      expect_match(graph, inputs, expected);

      // Inputs that are also outputs cannot be overwritten, and show it if they are.
      for (const Value x : graph.inputs()) graph.outputs.push_back({"", x});
      expected.insert(expected.end(), inputs.begin(), inputs.end());
      expect_match(graph, inputs, expected);
    }
  }
}

std::vector<Function> functions_of_f32() {
  std::vector<Function> functions;
  for (int i = 0; i < function_count; ++i) functions.push_back(static_cast<Function>(i));
  std::erase_if(functions,
                [](Function f) { return Function::bit_and <= f && f <= Function::shift_right; });
  return functions;
}

Types operands_of(Function function, const Shape& shape) {
  const TensorType real = f32(shape), mask = {DType::boolean, shape};
  if (function == Function::select) return {mask, real, real};
  if (function == Function::logical_not) return {mask};
  if (function == Function::logical_and || function == Function::logical_or) return {mask, mask};
  return Types(function < Function::add ? 1 : 2, real);
}

Value causal_spans(Value q, int64_t ahead) {
  const int64_t queries = q.shape().end()[-2];
  Ints bounds;
  for (int64_t i = 0; i < queries; ++i) bounds.insert(bounds.end(), {0, i + ahead + 1});
  return broadcast_to(constant(q.graph(), Tensor({queries, 2}, bounds)),
                      joined(part_of(q.shape(), 0, q.rank() - 1), {2}));
}

Values with_epilogue(const Op& head, Values operands) {
  const Value extra = operands.back();
  operands.pop_back();
  const Region body = std::make_shared<Graph>(
      graph_of({f32({}), f32({})}, FORMULA(relu(x[0] + x[1]), x[0] - x[1])));
  const Region own =
      region_of(operands, [&](const Values& x) { return x[0].graph().add(head, x).results(); });
  operands.push_back(extra);
  return emit_all(Fused{own, body, extra.shape()}, operands);
}

}  // namespace taut
