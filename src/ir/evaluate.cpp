#include "ir/evaluate.hpp"

#include <algorithm>

namespace taut {

Tensor Evaluator::operator()(Value value) {
  // An explicit stack, since a chain of nodes can be far deeper than the call stack.
  std::vector<Node*> pending = {&value.node()};
  while (!pending.empty()) {
    Node& node = *pending.back();
    const size_t depth = pending.size();
    for (const Value operand : node.operands) {
      if (!results_.contains(&operand.node())) pending.push_back(&operand.node());
    }
    if (pending.size() > depth) continue;
    pending.pop_back();
    if (results_.contains(&node)) continue;

    if (node.op.as<Input>()) {
      results_[&node] = {read_input_(node.result())};
      continue;
    }
    std::vector<In> in;
    for (const Value operand : node.operands) {
      in.push_back({Elements(results_[&operand.node()][operand.index()]), &operand.type()});
    }
    std::vector<Tensor> results;
    std::vector<Out> out;
    for (const TensorType& type : node.types) {
      out.push_back({MutableElements(results.emplace_back(type.dtype, type.shape)), &type});
    }
    node.op.evaluate({in, out});
    results_[&node] = std::move(results);
  }
  return results_[&value.node()][value.index()];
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

void evaluate_region(const Graph& region, const Evaluation& evaluation) {
  std::vector<Tensor> inputs;
  for (const In& in : evaluation.in) {
    inputs.push_back(Tensor::borrow(in.dtype(), in.shape(), in.address()));
  }
  const std::vector<Tensor> results = evaluate(region, inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    std::copy_n(Elements(results[i]).address(), results[i].byte_size(),
                evaluation.out[i].address());
  }
}

}  // namespace taut
