#include "import/import.hpp"

#include <gtest/gtest.h>

#include "import/census.hpp"
#include "ir/evaluate.hpp"
#include "ir/verify.hpp"
#include "models.hpp"
#include "ops/constant.hpp"
#include "ops/markers.hpp"
#include "ops/regions.hpp"
#include "support/errors.hpp"

namespace taut {
namespace {

using Names = std::vector<std::string>;

/// Imports a model for the given inputs, and evaluates its tensors.
struct Session {
  Tensors values;
  /// What the importer had to read.
  Names read;
  Imported imported;

  explicit Session(onnx::Model model, Tensors inputs = {}, ImportOptions options = {})
      : values(std::move(inputs)) {
    for (const auto& [name, tensor] : values) {
      model.graph.inputs.push_back({name});
      options.inputs[name] = type_of(tensor);
    }
    for (const onnx::Initializer& initializer : model.graph.initializers) {
      if (options.state.contains(initializer.name)) values[initializer.name] = initializer.tensor();
    }
    options.read_value = [&](const std::string& name) {
      return values.at(read.emplace_back(name));
    };
    imported = import_model(model, options);
    verify(imported.graph);
  }

  Value operator[](const std::string& name) const { return imported.tensors.at(name); }

  Floats evaluate(Value value) const {
    const Tensor result = Evaluator([&](Value input) { return values.at(input.name()); })(value);
    return {result.values<float>().begin(), result.values<float>().end()};
  }
  Floats evaluate(const std::string& name) const { return evaluate((*this)[name]); }

  Floats updated(const std::string& name) const {
    for (const Update& update : imported.graph.updates) {
      if (update.state.name() == name) return evaluate(update.value);
    }
    return {};
  }
};

const Tensors matrix = {{"x", Tensor(DType::f32, {2, 3})}};
// Its mean is 2, and its variance is 1, or 2 when unbiased.
const Tensors column = {{"x", floats({1, 3}).reshaped({2, 1})}};

ImportOptions with_statistics(Mode mode = Mode::as_exported) {
  return {.state = {{"mean", Role::statistic}, {"variance", Role::statistic}}, .mode = mode};
}

TEST(Import, InputsAndStateAreGraphInputsAndTheRestAreConstants) {
  const Session session(model_of({node("Sum", {"x", "w", "c"}, {"y"})},
                                 {{"w", floats({2})}, {"c", floats({4})}, {"spare", ints({1})}}),
                        {{"x", floats({1})}}, {.state = {{"w", Role::weight}}});

  EXPECT_EQ(session.imported.graph.inputs(), (Values{session["x"], session["w"]}));
  EXPECT_EQ(session["x"].defined_by<Input>()->role, Role::data);
  EXPECT_EQ(session["w"].defined_by<Input>()->role, Role::weight);
  EXPECT_TRUE(session["c"].defined_by<Constant>());
  EXPECT_TRUE(session["spare"].defined_by<Constant>());
  EXPECT_EQ(session.evaluate("y"), Floats{7});
}

TEST(Import, ValuesKeepTheirNamesAndOrigins) {
  onnx::Model model = model_of({node("Relu", {"x"}, {"h"}), node("Neg", {"h"}, {"y"})});
  model.graph.nodes[0].name = "head/act";
  const Session session(model, matrix);

  EXPECT_EQ(session["h"].name(), "h");
  EXPECT_EQ(*session["h"].node().origin, "Relu node \"head/act\"");
  EXPECT_EQ(*session["y"].node().origin, "Neg node \"y\"");
}

TEST(Import, ReadsOnlyTheInputsThatDecideAShape) {
  const Session session(
      model_of({node("Shape", {"x"}, {"sizes"}), node("Mul", {"sizes", "times"}, {"target"}),
                node("Tile", {"x", "times"}, {"tiled"}),
                node("Reshape", {"tiled", "target"}, {"y"}), node("Gather", {"y", "ids"}, {"z"})}),
      {{"x", matrix.at("x")}, {"times", ints({2, 1})}, {"ids", ints({0})}});

  EXPECT_EQ(session["y"].shape(), (Shape{4, 3}));
  EXPECT_EQ(session.read, Names{"times"});
}

TEST(Import, AMaskFromShapesHoldsNoLargeConstant) {
  const Session session(
      model_of({node("ConstantOfShape", {"shape"}, {"zeros"}), node("Trilu", {"zeros"}, {"mask"})},
               {{"shape", ints({4096, 4096})}}));

  for (const auto& node : session.imported.graph.nodes()) {
    if (node->op.as<Constant>()) {
      EXPECT_LE(node->result().size(), 4096);
    }
  }
  EXPECT_EQ(session["mask"].shape(), (Shape{4096, 4096}));
}

TEST(Import, EveryReaderReadsTheWatchedValue) {
  const Session session(model_of({node("Identity", {"x"}, {"h"}), node("Neg", {"h"}, {"y"})}),
                        matrix, {.watched = {"x", "h"}});

  EXPECT_TRUE(session["x"].defined_by<Marker>());
  EXPECT_TRUE(session["h"].defined_by<Marker>());
  EXPECT_EQ(session["h"].operand(0), session["x"]);
  EXPECT_EQ(session["y"].operand(0), session["h"]);
}

TEST(Import, AForeignInitializerFailsOnlyWhenItIsRead) {
  const onnx::Initializer words = {"words", onnx::ForeignTensor{.type_code = 8}};

  EXPECT_EQ(Session(model_of({node("Neg", {"x"}, {"y"})}, {words}), column).evaluate("y"),
            (Floats{-1, -3}));
  EXPECT_ERROR(UnsupportedError, Session(model_of({node("Neg", {"words"}, {"y"})}, {words})),
               "Neg node", "\"words\"", "string");
}

TEST(ImportErrors, NameTheNodeTheFactAndTheInputs) {
  onnx::Model model = model_of({node("Gemm", {"pooled", "fc.weight"}, {"y"})},
                               {{"fc.weight", Tensor(DType::f32, {10, 768})}}, 17);
  model.graph.nodes[0].name = "head/fc";
  model.path = "models/model.onnx";

  EXPECT_ERROR(ModelError, Session(model, {{"pooled", Tensor(DType::f32, {32, 768})}}),
               "cannot import Gemm node \"head/fc\" (model.onnx, opset 17)\n"
               "  the columns of A must match the rows of B, but 768 != 10\n"
               "  hint: the shapes would fit with transB=1.\n"
               "    input 0 = \"pooled\"     f32[32,768]\n"
               "    input 1 = \"fc.weight\"  f32[10,768]");
}

Session import_node(const onnx::Node& only, int64_t opset = 18) {
  return Session(model_of({only},
                          {{"zero", ints({0})},
                           {"one", ints({1})},
                           {"open", ints({-1, -1})},
                           {"image", Tensor(DType::f32, {1, 1, 4})}},
                          opset),
                 matrix);
}

TEST(ImportErrors, AMalformedGraphIsAModelError) {
  EXPECT_ERROR(ModelError, import_node(node("Neg", {"h"}, {"y"})), "\"h\" is not an input");
  EXPECT_ERROR(ModelError, import_node(node("Neg", {"x"}, {"x"})), "\"x\" is defined twice");
  EXPECT_ERROR(ModelError, import_node(node("Add", {"x"}, {"y"})), "input 1 is missing");
  EXPECT_ERROR(ModelError, import_node(node("Sum", {"x", ""}, {"y"})), "input 1 is missing");
  EXPECT_ERROR(ModelError, import_node(node("Neg", {"x", "x"}, {"y"})), "Neg takes at most 1");
  EXPECT_ERROR(ModelError, import_node(node("Concat", {"x"}, {"y"})), "\"axis\" is missing");
  EXPECT_ERROR(ModelError, import_node(node("Softmax", {"x"}, {"y"}, {{"axis", 1.0f}})),
               "\"axis\" must be an integer, but is a float");

  onnx::Model model = model_of({});
  model.graph.outputs.push_back({"y"});
  EXPECT_ERROR(ModelError, Session(model), "computes its output \"y\"");
}

TEST(ImportErrors, ImpossibleSettingsAreRefused) {
  EXPECT_ERROR(ModelError, import_node(node("Softmax", {"x"}, {"y"}, {{"axis", int64_t{2}}})),
               "axis 2 is out of range for rank 2");
  EXPECT_ERROR(ModelError, import_node(node("ReduceSum", {"x", "open"}, {"y"})), "listed twice");
  EXPECT_ERROR(ModelError, import_node(node("Reshape", {"x", "open"}, {"y"})), "[-1,-1] is not");
  EXPECT_ERROR(ModelError, import_node(node("Expand", {"x", "open"}, {"y"})), "negative");
  EXPECT_ERROR(ModelError, import_node(node("Squeeze", {"x", "one"}, {"y"})), "size 1");
  EXPECT_ERROR(ModelError, import_node(node("Split", {"x", "one"}, {"y"})), "do not split 2");
  EXPECT_ERROR(ModelError, import_node(node("Pad", {"x", "open"}, {"y"})), "2 axes need 4 pads");
  EXPECT_ERROR(ModelError, import_node(node("Range", {"zero", "one", "zero"}, {"y"})),
               "steps of 0");
  EXPECT_ERROR(ModelError, import_node(node("Slice", {"x", "zero", "one", "zero", "zero"}, {"y"})),
               "a step is 0");
  EXPECT_ERROR(ModelError,
               import_node(node("Conv", {"image", "image"}, {"y"}, {{"strides", Ints{0}}})),
               "\"strides\" is out of range");
}

TEST(ImportErrors, WhatIsNotHandledIsRefusedRatherThanIgnored) {
  EXPECT_ERROR(UnsupportedError, import_node(node("Relu", {"x"}, {"y"}, {{"cap", 6.0f}})),
               "Relu node \"y\"", "the attribute \"cap\" is not supported");
  EXPECT_ERROR(UnsupportedError,
               import_node(node("Gelu", {"x"}, {"y"}, {{"approximate", std::string("fast")}}), 20),
               "approximate=\"fast\"", "\"none\", \"tanh\"");
  EXPECT_ERROR(UnsupportedError, import_node(node("Relu", {"x"}, {"y", "at"})),
               "output 1, \"at\", is not supported");
  EXPECT_ERROR(UnsupportedError, import_node(node("Cast", {"x"}, {"y"}, {{"to", int64_t{17}}})),
               "float8e4m3fn");
  EXPECT_ERROR(UnsupportedError,
               import_node(node("Constant", {}, {"y"}, {{"value_string", std::string("a")}})),
               "value_string");
}

TEST(ImportErrors, AllUnsupportedOpsAreNamedAtOnce) {
  onnx::Model model = model_of({node("Frobnicate", {"x"}, {"a"}), node("Frobnicate", {"a"}, {"b"}),
                                node("Gelu", {"b"}, {"c"}), call_of("Block", {"c"}, {"d"}),
                                call_of("Missing", {"d"}, {"e"})});
  model.functions = {local_function("Block", {"in"}, {"out"}, {node("Inner", {"in"}, {"out"})}),
                     local_function("Uncalled", {"in"}, {"out"}, {node("Idle", {"in"}, {"out"})})};

  EXPECT_ERROR(UnsupportedError, require_supported(model),
               "the model (opset 18) uses ops that are not supported:\n"
               "  Frobnicate, in node \"a\" and 1 more\n"
               "  Gelu, in node \"c\"; it needs a later opset\n"
               "  Inner, in node \"out\"\n"
               "  local.Missing, in node \"e\"");
}

TEST(ImportErrors, AnIndexOutOfRangeHasTheUsersName) {
  onnx::Model model = model_of(
      {node("Unsqueeze", {"ids", "axes"}, {"row"}), call_of("Embed", {"table", "row"}, {"y"})},
      {{"table", floats({1, 2})}, {"axes", ints({0})}});
  model.functions = {
      local_function("Embed", {"t", "i"}, {"o"}, {node("Gather", {"t", "i"}, {"o"})})};

  EXPECT_ERROR(InputError, Session(model, {{"ids", ints({2})}}).evaluate("y"),
               "\"ids\" holds the index 2");
}

TEST(BatchNorm, TrainingUpdatesTheStatisticsWithTheUnbiasedVariance) {
  const Session session(model_of({batch_norm("x", "y", true)}, batch_norm_state()), column,
                        with_statistics());

  EXPECT_EQ(session.evaluate("y"), (Floats{-1, 1}));
  EXPECT_EQ(session.updated("mean"), Floats{0.75 * 4 + 0.25 * 2});
  EXPECT_EQ(session.updated("variance"), Floats{0.75 * 16 + 0.25 * 2});
}

TEST(BatchNorm, TheModeOverridesTheFile) {
  const Session frozen(model_of({batch_norm("x", "y", true)}, batch_norm_state()), column,
                       with_statistics(Mode::eval));
  EXPECT_EQ(frozen.evaluate("y"), (Floats{-0.75, -0.25}));
  EXPECT_TRUE(frozen.imported.graph.updates.empty());

  const Session thawed(model_of({batch_norm("x", "y", false)}, batch_norm_state()), column,
                       with_statistics(Mode::train));
  EXPECT_EQ(thawed.evaluate("y"), (Floats{-1, 1}));
  EXPECT_EQ(thawed.updated("mean"), Floats{3.5});
}

TEST(BatchNorm, StatisticsThatAreNotStateStayAsTheyAre) {
  const Session session(model_of({batch_norm("x", "y", true)}, batch_norm_state()), column);
  EXPECT_TRUE(session.imported.graph.updates.empty());
}

TEST(BatchNorm, ASharedStatisticIsUpdatedInTurnThroughIdentitiesAndCalls) {
  onnx::Model model =
      model_of({batch_norm("x", "h", true), node("Identity", {"mean"}, {"alias"}),
                call_of("Norm", {"h", "scale", "bias", "alias", "variance"}, {"y"})},
               batch_norm_state());
  model.functions = {local_function("Norm", {"in", "scale", "bias", "mean", "variance"}, {"out"},
                                    {batch_norm("in", "out", true)})};
  const Session session(model, column, with_statistics());

  EXPECT_EQ(session.updated("mean"), Floats{0.75 * 3.5 + 0.25 * 0});
  EXPECT_EQ(session.updated("variance"), Floats{0.75 * 12.5 + 0.25 * 2});
}

TEST(Dropout, IsTheIdentityUnlessItWouldDropSomething) {
  const auto import = [](double ratio, bool is_training, Mode mode) {
    return Session(model_of({node("Dropout", {"x", "ratio", "training"}, {"y"})},
                            {{"ratio", scalar_tensor(DType::f32, ratio)},
                             {"training", scalar_tensor(DType::boolean, is_training)}}),
                   column, {.mode = mode});
  };
  EXPECT_EQ(import(0.5, false, Mode::as_exported).evaluate("y"), (Floats{1, 3}));
  EXPECT_EQ(import(0.5, true, Mode::eval).evaluate("y"), (Floats{1, 3}));
  EXPECT_EQ(import(0, true, Mode::train).evaluate("y"), (Floats{1, 3}));
  EXPECT_ERROR(ModelError, import(1.5, true, Mode::as_exported), "from 0 to 1");
  EXPECT_ERROR(ModelError, import(-1, false, Mode::train), "from 0 to 1");
}

TEST(SwitchToEvaluation, KeepsTheStatisticsThatAreRead) {
  onnx::Model model =
      model_of({batch_norm("x", "h", true), node("Dropout", {"h", "", "training"}, {"y"})},
               batch_norm_state());
  model.graph.nodes[0].outputs = {"h", "new_mean", "new_variance"};
  model.graph.initializers.push_back({"training", scalar_tensor(DType::boolean, 1)});
  model.graph.outputs = {{"y"}, {"new_variance"}};

  switch_to_evaluation(model);

  const Session session(model, column, with_statistics());
  EXPECT_EQ(session.evaluate("y"), (Floats{-0.75, -0.25}));
  EXPECT_EQ(session.evaluate("new_variance"), Floats{16});
  EXPECT_FALSE(session.imported.tensors.contains("new_mean"));
  EXPECT_TRUE(session.imported.graph.updates.empty());
}

onnx::Attribute reference(std::string attribute, std::string to) {
  return {std::move(attribute), onnx::Attribute::Reference{std::move(to)}};
}

TEST(Functions, AttributesComeFromTheCallThenItsDefaultThenTheOps) {
  onnx::Model model =
      model_of({call_of("Outer", {"x"}, {"given"}, {{"s", 3.0f}}),
                call_of("Outer", {"x"}, {"by_default"}), call_of("Bare", {"x"}, {"unset"})});
  const onnx::Node leaky = node("LeakyRelu", {"a"}, {"b"}, {reference("alpha", "slope")});
  model.functions = {local_function("Outer", {"a"}, {"b"},
                                    {call_of("Inner", {"a"}, {"b"}, {reference("slope", "s")})}),
                     local_function("Inner", {"a"}, {"b"}, {leaky}),
                     local_function("Bare", {"a"}, {"b"}, {leaky})};
  model.functions[1].attribute_defaults = {{"slope", 2.0f}};
  const Session session(model, {{"x", floats({-1})}});

  EXPECT_TRUE(session["given"].defined_by<Call>());
  EXPECT_EQ(session.evaluate("given"), Floats{-3});
  EXPECT_EQ(session.evaluate("by_default"), Floats{-2});
  EXPECT_EQ(session.evaluate("unset"), Floats{-0.01f});
}

TEST(Functions, AnArgumentMayBeLeftOut) {
  onnx::Model model = model_of(
      {call_of("Bound", {"x", "", "two"}, {"capped"}), call_of("Bound", {"x", "two"}, {"raised"})},
      {{"two", floats({2})}});
  model.functions = {local_function("Bound", {"a", "low", "high"}, {"b"},
                                    {node("Clip", {"a", "low", "high"}, {"b"})})};
  const Session session(model, column);

  EXPECT_EQ(session.evaluate("capped"), (Floats{1, 2}));
  EXPECT_EQ(session.evaluate("raised"), (Floats{2, 3}));
}

TEST(Functions, ShapesPassInAndOutWithoutReadingTheData) {
  onnx::Model model = model_of({call_of("Fold", {"x", "target"}, {"folded", "sizes"}),
                                node("Reshape", {"x", "sizes"}, {"y"})});
  model.functions = {
      local_function("Fold", {"a", "to"}, {"b", "shape"},
                     {node("Reshape", {"a", "to"}, {"b"}), node("Shape", {"b"}, {"shape"})})};
  const Session session(model, {{"x", matrix.at("x")}, {"target", ints({3, -1})}});

  EXPECT_EQ(session["y"].shape(), (Shape{3, 2}));
  EXPECT_EQ(session.read, Names{"target"});
}

TEST(Functions, ABodyHasItsOwnOpset) {
  onnx::Model model = model_of({call_of("Lift", {"x"}, {"y"})});
  model.functions = {
      local_function("Lift", {"a"}, {"b"}, {node("Unsqueeze", {"a"}, {"b"}, {{"axes", Ints{0}}})})};
  model.functions[0].opsets = {{.version = 11}};

  EXPECT_EQ(Session(model, matrix)["y"].shape(), (Shape{1, 2, 3}));
}

TEST(Functions, RecursionIsAnErrorThatShowsTheCalls) {
  onnx::Model model = model_of({call_of("Ping", {"x"}, {"y"})});
  model.functions = {local_function("Ping", {"a"}, {"b"}, {call_of("Pong", {"a"}, {"b"})}),
                     local_function("Pong", {"a"}, {"b"}, {call_of("Ping", {"a"}, {"b"})})};

  EXPECT_ERROR(ModelError, Session(model, matrix), "cannot import Ping node \"y\" (opset 18)",
               "Pong node \"b\" (function \"Ping\", opset 18)", "\"Ping\" calls itself");
}

}  // namespace
}  // namespace taut
