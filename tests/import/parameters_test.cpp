#include "import/preparation/parameters.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "base/elements.hpp"
#include "models.hpp"

namespace taut {
namespace {

using Decisions = std::map<std::string, std::string>;

Decisions decisions(onnx::Model model) {
  Decisions result;
  for (const InitializerInfo& info : prepare_parameters(model, false).initializers) {
    result[info.name] = std::string(name_of(info.role)) + ": " + info.reason;
  }
  return result;
}

TEST(ClassifyInitializers, GivesEachARoleAndAReason) {
  const onnx::Model model = model_of(
      {node("Sum", {"x", "w", "scalar", "mask"}, {"a"}), node("Gather", {"a", "ids"}, {"b"}),
       node("Pow", {"b", "exponent"}, {"c"}), node("Resize", {"c", "", "scales"}, {"d"})},
      {{"w", floats({1, 2})},
       {"scalar", scalar_tensor(DType::f32, 1)},
       {"mask", floats({0, -INFINITY})},
       {"ids", ints({0})},
       {"exponent", floats({2})},
       {"scales", floats({2})},
       {"spare", floats({1})},
       {"words", onnx::ForeignTensor{.type_code = 8}}});

  EXPECT_EQ(decisions(model),
            (Decisions{{"w", "parameter: read by Sum node \"a\""},
                       {"scalar", "constant: a scalar"},
                       {"mask", "constant: not finite"},
                       {"ids", "constant: not floating point"},
                       {"exponent", "constant: input 1 of Pow node \"c\" is not learned"},
                       {"scales", "constant: input 2 of Resize node \"d\" is not learned"},
                       {"spare", "constant: unused"},
                       {"words", "constant: its element type is string, which is not supported"}}));
}

TEST(ClassifyInitializers, OneLearnableUseIsEnough) {
  const onnx::Model model = model_of(
      {node("Shape", {"w"}, {"a"}), node("Neg", {"w"}, {"b"}), node("Less", {"x", "w"}, {"c"})},
      {{"w", floats({1})}});

  EXPECT_EQ(decisions(model).at("w"), "parameter: read by Neg node \"b\"");
}

TEST(ClassifyInitializers, LooksThroughIdentitiesAndIntoFunctions) {
  onnx::Model model =
      model_of({node("Identity", {"mean"}, {"alias"}),
                call_of("Norm", {"x", "scale", "bias", "alias", "variance"}, {"y"})},
               batch_norm_state());
  model.functions = {local_function("Norm", {"in", "scale", "bias", "mean", "variance"}, {"out"},
                                    {batch_norm("in", "out", false)})};

  const std::string reader = "BatchNormalization node \"out\"";
  EXPECT_EQ(decisions(model),
            (Decisions{{"scale", "parameter: read by " + reader},
                       {"bias", "parameter: read by " + reader},
                       {"mean", "statistic: the running mean of " + reader},
                       {"variance", "statistic: the running variance of " + reader}}));
}

TEST(ClassifyInitializers, CountsReadsInSubgraphs) {
  const onnx::Graph branch = {.nodes = {node("Neg", {"w"}, {"inner"})}};
  const onnx::Model model =
      model_of({node("If", {"x"}, {"y"}, {{"then_branch", branch}})}, {{"w", floats({1})}});

  EXPECT_EQ(decisions(model).at("w"), "parameter: read by Neg node \"inner\"");
}

/// What the TorchScript exporter makes of a fresh BatchNorm.
onnx::Model fresh_batch_norm() {
  onnx::Model model = model_of({node("Identity", {"scale"}, {"variance"}),
                                node("Identity", {"bias"}, {"mean"}), batch_norm("x", "y", true)},
                               {{"scale", floats({1})}, {"bias", floats({0})}});
  model.producer_name = "pytorch";
  return model;
}

TEST(SplitMergedInitializers, GivesEachIdentityItsOwnInitializer) {
  onnx::Model model = fresh_batch_norm();

  prepare_parameters(model, true);

  EXPECT_EQ(model.graph.nodes.size(), 1);
  ASSERT_EQ(model.graph.initializers.size(), 4);
  EXPECT_EQ(model.graph.initializers[2].name, "variance");
  EXPECT_TRUE(identical(model.graph.initializers[2].tensor(), floats({1})));
  EXPECT_EQ(model.graph.initializers[3].name, "mean");
  EXPECT_TRUE(identical(model.graph.initializers[3].tensor(), floats({0})));
}

TEST(SplitMergedInitializers, LeavesOtherIdentitiesAlone) {
  onnx::Model model = model_of({node("Identity", {"x"}, {"a"}), node("Identity", {"ids"}, {"b"}),
                                node("Identity", {"w"}, {"result"})},
                               {{"ids", ints({1})}, {"w", floats({1})}});
  model.graph.outputs = {{"result"}};
  model.producer_name = "pytorch";

  prepare_parameters(model, true);

  EXPECT_EQ(model.graph.nodes.size(), 3);
  EXPECT_EQ(model.graph.initializers.size(), 2);
}

TEST(Inspect, DescribesTheFileWithItsMergedInitializersSplit) {
  onnx::Model model = fresh_batch_norm();
  model.producer_version = "2.10";
  model.graph.inputs = {onnx::value_info({"x", DType::f32})};
  model.graph.nodes.push_back(node("Frobnicate", {"y"}, {"z"}));

  const Inspection found = inspect(ModelAccess::wrap(model));

  EXPECT_EQ(found.opset, 18);
  EXPECT_EQ(found.producer, "pytorch 2.10");
  EXPECT_EQ(found.inputs.at(0).name, "x");
  EXPECT_EQ(found.initializers.at(0).role, InitializerInfo::Role::parameter);
  EXPECT_EQ(found.initializers.at(2).role, InitializerInfo::Role::statistic);
  EXPECT_EQ(found.ops,
            (decltype(found.ops){{"BatchNormalization", 1}, {"Frobnicate", 1}, {"Identity", 2}}));
  EXPECT_EQ(found.unsupported_ops, (decltype(found.unsupported_ops){{"Frobnicate", {"z"}}}));
}

}  // namespace
}  // namespace taut
