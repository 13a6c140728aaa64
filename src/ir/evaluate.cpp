#include "ir/evaluate.hpp"

#include <algorithm>

#include "ir/evaluation_limit.hpp"

namespace taut {

bool Evaluator::knows(Value value) const {
  // Autodiff may have given a node more results since it was evaluated.
  const auto found = results_.find(&value.node());
  return (found != results_.end() && value.index() < std::ssize(found->second)) ||
         assumed_.contains(value);
}

const Tensor& Evaluator::known(Value value) const {
  const auto found = assumed_.find(value);
  return found != assumed_.end() ? found->second : results_.at(&value.node())[value.index()];
}

Tensor Evaluator::operator()(Value value) {
  // The stack is explicit, since a chain of nodes can be far deeper than the call stack.
  std::vector<Value> pending = {value};
  while (!pending.empty()) {
    if (knows(pending.back())) {
      pending.pop_back();
      continue;
    }
    Node& node = pending.back().node();
    const size_t depth = pending.size();
    for (const Value operand : node.operands) {
      if (!knows(operand)) pending.push_back(operand);
    }
    if (pending.size() > depth) continue;
    pending.pop_back();

    if (node.op.as<Input>()) {
      results_[&node] = {read_input_(node.result())};
      continue;
    }
    EvaluationLimit::charge(node);
    std::vector<In> in;
    for (const Value operand : node.operands)
      in.push_back({Elements(known(operand)), &operand.type()});
    std::vector<Tensor> results;
    std::vector<Out> out;
    for (const TensorType& type : node.types) {
      out.push_back({MutableElements(results.emplace_back(type.dtype, type.shape)), &type});
    }
    // An empty tensor may have any number of empty lines, and a rule would visit each.
    if (std::ranges::any_of(results, &Tensor::size)) node.op.evaluate({in, out});
    results_[&node] = std::move(results);
  }
  return known(value);
}

Evaluator evaluator_for(const Graph& graph, const std::vector<Tensor>& inputs) {
  ensure(inputs.size() == graph.inputs().size(), "the graph takes {} inputs, not {}",
         graph.inputs().size(), inputs.size());
  std::unordered_map<Value, Tensor> tensors;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value input = graph.inputs()[i];
    ensure(type_of(inputs[i]) == input.type(), "input {} is {}, not {}", i, type_of(inputs[i]),
           input.type());
    tensors.emplace(input, inputs[i]);
  }
  return Evaluator([tensors = std::move(tensors)](Value input) { return tensors.at(input); });
}

std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs) {
  Evaluator value_of = evaluator_for(graph, inputs);
  for (const Value gate : graph.gates) value_of(gate);
  std::vector<Tensor> results;
  for (const Output& output : graph.outputs) results.push_back(value_of(output.value));
  return results;
}

std::vector<Tensor> borrow_tensors(std::span<const In> operands) {
  std::vector<Tensor> tensors;
  for (const In& in : operands)
    tensors.push_back(Tensor::borrow(in.dtype(), in.shape(), in.address()));
  return tensors;
}

void store_tensors(std::span<const Tensor> tensors, std::span<const Out> results) {
  for (size_t i = 0; i < results.size(); ++i) {
    std::copy_n(Elements(tensors[i]).address(), tensors[i].byte_size(),
                results[i].mutable_address());
  }
}

void evaluate_region(const Graph& region, const Evaluation& evaluation) {
  store_tensors(evaluate(region, borrow_tensors(evaluation.in)), evaluation.out);
}

}  // namespace taut
