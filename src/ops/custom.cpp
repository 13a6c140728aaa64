#include "ops/custom.hpp"

#include <algorithm>

#include "ir/backward.hpp"
#include "ops/constant.hpp"

namespace taut {

Types CustomCall::infer(const Types& operands) const {
  Types results;
  if (forward_inputs > 0) {
    std::copy_if(operands.begin(), operands.begin() + forward_inputs, std::back_inserter(results),
                 [](const TensorType& type) { return is_float(type.dtype); });
    return results;
  }
  std::vector<experimental::TensorSpec> specs;
  for (const auto& [dtype, shape] : operands) specs.push_back({dtype, shape});
  for (const auto& [dtype, shape] : definition->kernel.infer(specs, definition->attributes)) {
    element_count(shape);
    results.push_back({dtype, shape});
  }
  require(!results.empty(), "the kernel's `infer` gave no output");
  return results;
}

Gradients CustomCall::gradient(const Backward& backward) const {
  require<UnsupportedError>(definition->kernel.gradient && forward_inputs == 0,
                            "the kernel of {} was registered with no gradient", op);
  Values operands = backward.inputs();
  operands.insert(operands.end(), backward.outputs().begin(), backward.outputs().end());
  for (size_t i = 0; i < backward.outputs().size(); ++i) {
    const Value dy = backward.output_gradient(i);
    operands.push_back(dy ? dy : full_like(backward.output(i), 0));
  }
  const Values results =
      emit_all(CustomCall{op, settings, definition, std::ssize(backward.inputs())}, operands);
  Gradients gradients;
  for (auto next = results.begin(); const Value x : backward.inputs())
    gradients.push_back(is_float(x.dtype()) ? *next++ : Value());
  return gradients;
}

void CustomCall::evaluate(const Evaluation& evaluation) const {
  std::vector<Tensor> operands;
  for (const In& x : evaluation.in) {
    Tensor& operand = operands.emplace_back(Tensor::borrow(x.dtype(), x.shape(), x.address()));
    // A constant may lie anywhere in the model's file.
    if (reinterpret_cast<uintptr_t>(x.address()) % size_of(x.dtype()) != 0) operand.mutable_data();
  }
  const auto buffer = [](const Out& y) {
    return experimental::OutputBuffer{{y.dtype(), y.shape()}, y.mutable_address()};
  };
  if (forward_inputs == 0) {
    experimental::KernelCall call = {definition->attributes, std::move(operands)};
    for (const Out& y : evaluation.out) call.outputs.push_back(buffer(y));
    return definition->kernel.run(call);
  }
  const auto outputs = operands.begin() + forward_inputs,
             gradients = outputs + (operands.end() - outputs) / 2;
  experimental::GradientCall call = {definition->attributes,
                                     {operands.begin(), outputs},
                                     {outputs, gradients},
                                     {gradients, operands.end()}};
  for (auto next = evaluation.out.begin(); const Tensor& x : call.inputs)
    call.input_gradients.push_back(is_float(x.dtype()) ? buffer(*next++)
                                                       : experimental::OutputBuffer());
  definition->kernel.gradient(call);
}

}  // namespace taut
