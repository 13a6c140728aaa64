// Defines the activation snake(x) = x + sin(a x)^2 / a in both ways, as a lowering and as a kernel
// with its gradient, and fits one weight through each.

#include <cmath>
#include <iostream>
#include <taut/taut.hpp>

namespace {

using namespace taut::experimental;
using Floats = std::vector<float>;

float frequency(const taut::Attributes& attributes) {
  return static_cast<float>(std::get<double>(attributes.at("a")));
}

// Taut fuses these ops with their neighbours, and derives the gradient.
std::vector<Symbol> lower_snake(LoweringContext& node) {
  const Symbol x = node.inputs().at(0);
  const Symbol a = node.constant({{}, Floats{frequency(node.attributes())}});
  const Symbol wave = node.op("Sin", {node.op("Mul", {a, x})});
  return {node.op("Add", {x, node.op("Div", {node.op("Mul", {wave, wave}), a})})};
}

std::vector<TensorSpec> infer_snake(const std::vector<TensorSpec>& inputs,
                                    const taut::Attributes& /*attributes*/) {
  if (inputs.size() != 1 || inputs[0].dtype != taut::DType::f32)
    throw taut::ModelError("Snake takes one f32 tensor");
  return inputs;
}

void run_snake(const KernelCall& call) {
  const float a = frequency(call.attributes);
  const auto x = call.inputs[0].values<float>();
  const auto y = call.outputs[0].values<float>();
  for (size_t i = 0; i < x.size(); ++i) y[i] = x[i] + std::pow(std::sin(a * x[i]), 2.0f) / a;
}

void run_snake_gradient(const GradientCall& call) {
  const float a = frequency(call.attributes);
  const auto x = call.inputs[0].values<float>(), dy = call.output_gradients[0].values<float>();
  const auto dx = call.input_gradients[0].values<float>();
  for (size_t i = 0; i < x.size(); ++i) dx[i] = dy[i] * (1 + std::sin(2 * a * x[i]));
}

/// Finds the w in y = snake(w x).
double fit_through(const std::string& op, float truth) {
  taut::Builder b;
  const std::string product =
      b.op("Mul", {b.input("x", taut::DType::f32, {"n"}), b.parameter("w", {{1}, Floats{0}})});
  b.output(b.op(op, {product}, {{"a", 0.5}}, "y"), taut::DType::f32, {"n"});

  const Floats x = {-1, -0.5, 0.25, 1};
  Floats y;
  for (const float each : x)
    y.push_back(truth * each + 2 * std::pow(std::sin(truth * each / 2), 2.0f));
  taut::Trainer trainer(b.build(),
                        {.loss = taut::MeanSquaredError{"y"}, .optimizer = taut::SGD{0.2}});
  for (int step = 0; step < 100; ++step) trainer.step({{"x", {{4}, x}}, {"target", {{4}, y}}});
  return trainer.weight("w").item();
}

}  // namespace

int main() try {
  register_lowering("com.example.Snake", lower_snake);
  register_kernel("com.example.SnakeKernel", {infer_snake, run_snake, run_snake_gradient});
  for (const char* op : {"com.example.Snake", "com.example.SnakeKernel"}) {
    const double found = fit_through(op, 1.5);
    std::cout << op << " finds " << found << '\n';
    if (std::abs(found - 1.5) > 1e-3) throw taut::Error("the weight should be 1.5");
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
