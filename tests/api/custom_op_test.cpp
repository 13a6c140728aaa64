#include <gtest/gtest.h>

#include <algorithm>

#include "taut/taut.hpp"

namespace taut::experimental {
namespace {

using Floats = std::vector<float>;
using Specs = std::vector<TensorSpec>;

/// (x, counts) -> (factor * counts * x^2, -x)
CustomKernel two_results() {
  const auto factor = [](const auto& call) {
    return static_cast<float>(std::get<double>(call.attributes.at("factor")));
  };
  return {[](const Specs& in, const Attributes&) {
            return Specs{in.at(0), in.at(0)};
          },
          [=](const KernelCall& call) {
            for (size_t i = 0; const float x : call.inputs[0].values<float>()) {
              call.outputs[0].values<float>()[i] =
                  factor(call) * static_cast<float>(call.inputs[1].values<int64_t>()[i]) * x * x;
              call.outputs[1].values<float>()[i++] = -x;
            }
          },
          [=](const GradientCall& call) {
            EXPECT_EQ(call.input_gradients[1].data, nullptr);
            for (size_t i = 0; const float x : call.inputs[0].values<float>()) {
              call.input_gradients[0].values<float>()[i] =
                  call.output_gradients[0].values<float>()[i] * 2 *
                      call.outputs[0].values<float>()[i] / x -
                  call.output_gradients[1].values<float>()[i];
              ++i;
            }
          }};
}

/// The sum of the first result with the factor 2, and of both with the factor 10.
Model twice(const std::string& op, int64_t opset = 20) {
  Builder b(opset);
  const std::vector<std::string> in = {b.parameter("w", Tensor({2}, Floats{1, 3})),
                                       b.input("n", DType::i64, {2})};
  const auto first = b.multi_op(op, in, {{"factor", 2.0}}, {"", ""});
  const auto second = b.multi_op(op, in, {{"factor", 10.0}}, {"", ""});
  b.op("ReduceSum", {b.op("Sum", {first[0], second[0], second[1]})}, {{"keepdims", int64_t{0}}},
       "loss");
  b.output("loss", DType::f32, {});
  return b.build();
}

Tensors batch() { return {{"n", Tensor({2}, std::vector<int64_t>{5, 7})}}; }

void expect_loss_and_gradient(const Model& model) {
  const Tensors results = Trainer(model, {.fetch = {"Gradient___w"}}).step(batch());
  EXPECT_EQ(results.at("loss").item(), 12 * (5 + 7 * 9) - 4);
  EXPECT_TRUE(std::ranges::equal(results.at("Gradient___w").values<float>(),
                                 Floats{24 * 5 - 1, 24 * 7 * 3 - 1}));
}

TEST(CustomOp, AKernelRunsWithItsOwnAttributesAndGradient) {
  register_kernel("test.Kernel", two_results());
  expect_loss_and_gradient(twice("test.Kernel"));
}

TEST(CustomOp, ALoweringIsDifferentiatedWhateverTheModelsOpset) {
  register_lowering("test.Lowered", [](LoweringContext& node) -> std::vector<Symbol> {
    const Symbol x = node.inputs()[0];
    EXPECT_EQ(x.shape, Shape{2});
    const auto factor = static_cast<float>(std::get<double>(node.attributes().at("factor")));
    // In opset 11, CastLike did not exist.
    const Symbol scale = node.op("Mul", {node.op("CastLike", {node.inputs()[1], x}),
                                         node.constant(Tensor({}, Floats{factor}))});
    return {node.op("Mul", {scale, node.op("Mul", {x, x})}), node.op("Neg", {x})};
  });
  expect_loss_and_gradient(twice("test.Lowered", 11));
}

TEST(CustomOp, AKernelGetsHalvesAsTheyAre) {
  register_kernel("test.Width", {[](const Specs&, const Attributes&) {
                                   return Specs{{DType::i64, {}}};
                                 },
                                 [](const KernelCall& call) {
                                   call.outputs[0].values<int64_t>()[0] =
                                       size_of(call.inputs[0].dtype());
                                 }});
  Builder b;
  b.op("test.Width", {b.input("x", DType::f16, {2})}, {}, "width");
  b.output("width", DType::i64, {});
  EXPECT_EQ(Predictor(b.build()).run({{"x", Tensor(DType::f16, {2})}}).at("width").item(), 2);
}

TEST(CustomOp, AKernelWithNoGradientOnlyInfers) {
  CustomKernel kernel = two_results();
  kernel.gradient = nullptr;
  register_kernel("test.Forward", kernel);
  EXPECT_EQ(Predictor(twice("test.Forward")).run(batch()).at("loss").item(), 812);
  EXPECT_THROW(Trainer(twice("test.Forward")).step(batch()), UnsupportedError);
}

TEST(CustomOp, AKernelThatThrowsRefusesTheStep) {
  CustomKernel kernel = two_results();
  kernel.run = [](const KernelCall&) { throw InputError("not today"); };
  register_kernel("test.Refusing", kernel);
  Trainer trainer(twice("test.Refusing"));
  EXPECT_THROW(trainer.step(batch()), InputError);
  EXPECT_EQ(trainer.weight("w").values<float>()[1], 3);
}

TEST(CustomOp, MistakesAreErrors) {
  EXPECT_THROW(Predictor(twice("test.Unknown")), UnsupportedError);
  for (const char* op : {"Relu", "ai.onnx.Mine", "test."})
    EXPECT_THROW(register_kernel(op, two_results()), InputError) << op;
  EXPECT_THROW(register_kernel("test.Empty", {}), InputError);
  register_lowering("test.Stray", [](LoweringContext&) { return std::vector<Symbol>(2); });
  EXPECT_THROW(register_kernel("test.Stray", two_results()), InputError);
  EXPECT_THROW(Predictor(twice("test.Stray")).run(batch()), ModelError);
}

}  // namespace
}  // namespace taut::experimental
