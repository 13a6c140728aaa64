#include "ops/regions.hpp"

#include <algorithm>

#include "ir/evaluate.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/elementwise.hpp"
#include "ops/reduce.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

void require_one_op(const Graph& region) {
  require(region.nodes().size() == region.inputs().size() + 1 &&
              region.nodes().back()->operands == region.inputs(),
          "the body must be one op on its inputs");
}

}  // namespace

void evaluate_as(const Evaluation& op, const std::function<Values(const Values&)>& formula) {
  Graph whole;
  for (const In& operand : op.in) whole.add_input("", *operand.type);
  for (const Value result : formula(whole.inputs())) whole.outputs.push_back({"", result});
  evaluate_region(whole, op);
}

Types result_types(const Region& body, const Types& operands) {
  require(body != nullptr, "the body is missing");
  require(operands == types_of(body->inputs()), "the operands do not match the body's inputs");
  return types_of(body->output_values());
}

Types Call::infer(const Types& operands) const { return result_types(body, operands); }

void Call::evaluate(const Evaluation& op) const { evaluate_region(*body, op); }

Types Map::infer(const Types& operands) const {
  require(!operands.empty(), "a map needs an operand");
  const Shape& shape = operands[0].shape;
  Types scalars;
  for (const TensorType& operand : operands) {
    require_type(operand, {operand.dtype, shape}, "each operand");
    scalars.push_back({operand.dtype, {}});
  }
  Types results = result_types(body, scalars);
  for (const auto& node : body->nodes()) {
    const Op& op = node->op;
    require(op.as<Input>() || op.as<Elementwise>() || op.as<Cast>() ||
                (op.as<Constant>() && node->types[0].rank() == 0),
            "this {} cannot be part of a map", op.name());
  }
  for (TensorType& result : results) result.shape = shape;
  return results;
}

Values Map::expand(const Values& operands) const {
  Graph& graph = operands[0].graph();
  return inline_region(graph, *body, operands, [&](const Node& node, const Values& arguments) {
    return Values{broadcast_to(graph.add(node.op, arguments).result(), operands[0].shape())};
  });
}

// Differentiates a second copy of the body. So only the operands and the results are kept for the
// backward pass, and what lies between them is computed again.
Gradients Map::gradient(const Backward& op) const {
  const Graph::Nodes& nodes = op.output().graph().nodes();
  const size_t first = nodes.size();
  const Values copies = expand(op.inputs());
  const size_t first_backward = nodes.size();
  Gradients gradients = op.through(first, copies);

  for (size_t i = first_backward; i < nodes.size(); ++i) {
    for (size_t result = 0; result < copies.size(); ++result) {
      std::replace(nodes[i]->operands.begin(), nodes[i]->operands.end(), copies[result],
                   op.output(result));
    }
  }
  return gradients;
}

void Map::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& operands) { return expand(operands); });
}

Types MapSum::infer(const Types& operands) const {
  Types results = Map{body}.infer(operands);
  for (TensorType& result : results) {
    require_float(result);
    result.shape = {};
  }
  return results;
}

void MapSum::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& operands) {
    Values results = Map{body}.expand(operands);
    for (Value& result : results) result = sum_to(result, {});
    return results;
  });
}

Types Mixed::infer(const Types& operands) const {
  Types wide;
  for (const TensorType& operand : operands) {
    require_same_dtype(operand, operands[0]);
    require(is_half(operand.dtype), "each operand must be bf16 or f16, but one is {}", operand);
    wide.push_back({DType::f32, operand.shape});
  }
  Types results = result_types(body, wide);
  require_one_op(*body);
  return results;
}

void Mixed::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](Values operands) {
    for (Value& operand : operands) operand = cast(operand, DType::f32);
    return inline_region(operands[0].graph(), *body, operands);
  });
}

Types Fused::infer(const Types& operands) const {
  require(head && head->inputs().size() <= operands.size(), "the head lacks operands");
  require_one_op(*head);
  const auto rest = operands.begin() + std::ssize(head->inputs());
  const Types of_head = result_types(head, {operands.begin(), rest});
  require(!of_head.empty(), "the head has no result");
  Types mapped = {Reshape{shape}.infer(of_head[0])};
  mapped.insert(mapped.end(), rest, operands.end());
  Types results = Map{body}.infer(mapped);
  results.insert(results.end(), of_head.begin() + 1, of_head.end());
  return results;
}

void Fused::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& operands) {
    const auto rest = operands.begin() + std::ssize(head->inputs());
    const Values of_head = inline_region(operands[0].graph(), *head, {operands.begin(), rest});
    const Values mapped = joined({{reshape(of_head[0], shape)}, {rest, operands.end()}});
    return joined({Map{body}.expand(mapped), part_of(of_head, 1, of_head.size())});
  });
}

Region region_of(const Node& node) {
  Graph body;
  for (const Value x : node.operands) body.add_input("", x.type());
  const Values results = body.add(node.op, body.inputs()).results();
  return finish_region(std::move(body), results);
}

bool runs_subgraphs(const Op& op) { return op.as<Call>() || op.as<If>() || op.as<Loop>(); }

Values call(Graph& graph, const Region& body, const Values& operands) {
  return graph.add(Op(Call{body}), operands).results();
}

Region scalar_body(const Values& operands, const std::function<Values(const Values&)>& formula) {
  Graph body;
  for (const Value operand : operands) body.add_input("", TensorType{operand.dtype(), {}});
  const Values results = formula(body.inputs());
  return finish_region(std::move(body), results);
}

}  // namespace taut
