// Small models whose sizes would overflow, or fill the memory, if they were taken at their word.

#include <gtest/gtest.h>

#include "import/import.hpp"
#include "ir/evaluate.hpp"
#include "models.hpp"
#include "ops/window.hpp"
#include "support/errors.hpp"

namespace taut {
namespace {

using Settings = std::vector<onnx::Attribute>;
/// A shape stands for an input of f32, and a tensor for an initializer.
using Operand = std::variant<Shape, Tensor>;

constexpr int64_t huge = int64_t{1} << 40, large = INT32_MAX;

Tensor number(int64_t value) { return ints({value}).reshaped({}); }

Imported import_op(const std::string& op, const std::vector<Operand>& operands,
                   const Settings& attributes = {}, int64_t opset = 22) {
  onnx::Model model = model_of({node(op, {}, {"y"}, attributes)}, {}, opset);
  ImportOptions options;
  for (const Operand& operand : operands) {
    std::vector<std::string>& names = model.graph.nodes[0].inputs;
    const std::string& name = names.emplace_back(fmt::format("x{}", names.size()));
    if (const auto* shape = std::get_if<Shape>(&operand)) {
      model.graph.inputs.push_back({name});
      options.inputs[name] = {DType::f32, *shape};
    } else {
      model.graph.initializers.push_back({name, std::get<Tensor>(operand)});
    }
  }
  return import_model(model, options);
}

Tensor result_of(const Imported& imported) {
  return Evaluator([](Value) { return Tensor(); })(imported.tensors.at("y"));
}

TEST(AbsurdModels, NoTableIsFilledInPastTheLimit) {
  const auto expect_refusal = [](const std::string& op, const std::vector<Operand>& operands,
                                 const Settings& attributes = {}) {
    EXPECT_ERROR(UnsupportedError, import_op(op, operands, attributes), op, "needs a table of");
  };
  expect_refusal("Trilu", {Shape{1, huge}});
  expect_refusal("EyeLike", {Shape{huge, 0}});
  expect_refusal("Range", {number(0), number(huge), number(1)});
  expect_refusal("OneHot", {ints({0}), number(huge), floats({0, 1})});
  expect_refusal("HannWindow", {number(large)});
  expect_refusal("Pad", {Shape{2}, ints({large, 0})}, {{"mode", "edge"}});
  expect_refusal("Resize", {Shape{2}, floats({}), floats({}), ints({large})});
  expect_refusal("AffineGrid", {Shape{1, 2, 3}, ints({1, 1, huge, 1})});
  expect_refusal("AveragePool", {Shape{1, 1, huge}}, {{"kernel_shape", Ints{1}}});
  expect_refusal("DFT", {Shape{1, huge, 2}}, {{"inverse", int64_t{1}}, {"onesided", int64_t{1}}});
}

TEST(AbsurdModels, NoOpIsCutIntoEndlessParts) {
  EXPECT_ERROR(UnsupportedError, import_op("SplitToSequence", {Shape{huge}}), "parts");
  EXPECT_ERROR(UnsupportedError, import_op("MatMulInteger", {Shape{1, huge}, Shape{huge, 1}}),
               "parts");
  EXPECT_ERROR(UnsupportedError,
               import_op("Resize", {Shape{huge}, floats({}), floats({}), ints({1})},
                         {{"mode", "linear"}, {"antialias", int64_t{1}}}),
               "parts");
  Shape grid(42, 1);
  grid.back() = 40;
  EXPECT_ERROR(UnsupportedError, import_op("GridSample", {Shape(42, 1), grid}), "parts");
  EXPECT_ERROR(UnsupportedError,
               import_op("Einsum", std::vector<Operand>(1000, Shape()),
                         {{"equation", std::string(999, ',')}}),
               "1000 inputs");
}

TEST(AbsurdModels, AListIsMeasuredBeforeItIsComputed) {
  EXPECT_ERROR(ModelError, import_op("Upsample", {Shape{2}, Shape{1 << 28}}, {}, 9), "short list");
}

TEST(AbsurdModels, AnInputHasNoMoreAxesThanAnyOtherTensor) {
  EXPECT_ERROR(UnsupportedError, import_op("Size", {Shape(65, 1)}), "\"x0\" has 65 axes");
}

TEST(AbsurdModels, WindowsDoNotOverflow) {
  EXPECT_ERROR(InputError,
               import_op("MaxUnpool", {Shape{1, 1, huge}, ints({0})},
                         {{"kernel_shape", Ints{1}}, {"strides", Ints{large}}}),
               "too many elements");
  EXPECT_ERROR(InputError,
               import_op("ConvTranspose", {Shape{1, 0, 1}, Shape{0, 4, 1}}, {{"group", INT64_MAX}}),
               "too many elements");
  EXPECT_ERROR(InputError,
               import_op("MaxPool", {Shape{1, 1, 1, 1, 1}},
                         {{"kernel_shape", Ints(3, large)}, {"auto_pad", "SAME_UPPER"}}),
               "too many elements");
  EXPECT_ERROR(ModelError,
               import_op("DeformConv", {Shape{1, 2, 1, 1}, Shape{0, 2, 1, 1}, Shape{1, 2, 1, 1}},
                         {{"group", INT64_MAX}}),
               "groups");
}

TEST(AbsurdModels, AWindowSpendsNoTimeInItsPadding) {
  const Floats values(4096, 3);
  const Tensor x = floats(values).reshaped({1, 1, 4096});
  const Settings window = {
      {"kernel_shape", Ints{large}}, {"auto_pad", "SAME_UPPER"}, {"strides", Ints{128}}};
  EXPECT_TRUE(identical(result_of(import_op("AveragePool", {x}, window)),
                        floats(Floats(32, 3)).reshaped({1, 1, 32})));
}

TEST(AbsurdModels, APoolDoesNotListEndlessWindows) {
  const Window window = {{1}, {1}, {1}, {0}, {0}};
  EXPECT_ERROR(UnsupportedError, window.taps({1, 1, huge}), "needs a table of");
}

TEST(AbsurdModels, ARangeMaySpanAllIntegers) {
  const int64_t step = int64_t{1} << 62;
  EXPECT_EQ(
      to_ints(result_of(import_op("Range", {number(INT64_MIN), number(INT64_MAX), number(step)}))),
      (Ints{INT64_MIN, -step, 0, step}));
}

TEST(AbsurdModels, TheLastPixelOfALongAxisIsNotRoundedPastIt) {
  constexpr int64_t size = (1 << 24) + 4;
  Tensor image(DType::f32, {1, 1, size});
  image.mutable_values<float>().back() = 5;
  const Imported imported = import_op("GridSample", {image, floats({2}).reshaped({1, 1, 1})},
                                      {{"padding_mode", "border"}, {"mode", "nearest"}});
  EXPECT_EQ(result_of(imported).item(), 5);
}

TEST(AbsurdModels, AnUnknownOpInAFunctionsDefaultGraphIsUnsupported) {
  const onnx::Graph branch = {.nodes = {node("Frobnicate", {}, {"z"})}, .outputs = {{"z"}}};
  const onnx::Attribute::Reference given = {"branch"};
  onnx::Model model =
      model_of({call_of("f", {"flag"}, {"y"})}, {{"flag", scalar_tensor(DType::boolean, 1)}});
  model.functions = {
      local_function("f", {"c"}, {"y"},
                     {node("If", {"c"}, {"y"}, {{"then_branch", given}, {"else_branch", given}})})};
  model.functions[0].attribute_defaults = {{"branch", branch}};
  EXPECT_ERROR(UnsupportedError, import_model(model, {}), "Frobnicate", "not supported");
}

}  // namespace
}  // namespace taut
