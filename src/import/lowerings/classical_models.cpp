// The scalers and linear models of ai.onnx.ml. They hold their numbers in attributes, and give f32.

#include "import/lowerings/common.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/softmax.hpp"

namespace taut {
namespace {

Value features(const OnnxNode& node) { return cast(node.input(0, {.least_rank = 1}), DType::f32); }

/// Returns an attribute as a vector, or else one number.
Value numbers(const OnnxNode& node, std::string_view name, float fallback) {
  const auto* given = node.find_attribute<std::vector<float>>(name);
  const std::vector<float> list = given && !given->empty() ? *given : std::vector{fallback};
  return constant(node.graph(), Tensor({std::ssize(list)}, list));
}

Values lower_scaler(const OnnxNode& node) {
  return {(features(node) - numbers(node, "offset", 0)) * numbers(node, "scale", 1)};
}

Values lower_normalizer(const OnnxNode& node) {
  const Value x = features(node);
  const Ints last = {x.rank() - 1};
  const std::string_view kind = node.choice("norm", {"MAX", "L1", "L2"});
  const Value size =
      kind == "MAX" ? reduce(Reduction::max, x, last) : p_norm(x, kind == "L1" ? 1 : 2, last);
  return {x / select(equal(size, 0), 1, size)};
}

/// The coefficients have a row for each result.
Value linear_scores(const OnnxNode& node, int64_t results) {
  const Value x = flatten(features(node), node.input(0).rank() - 1);
  const Value all = numbers(node, "coefficients", 0);
  require(all.size() == element_count({results, x.shape()[1]}),
          "{} results of {} features cannot have {} coefficients", results, x.shape()[1],
          all.size());
  return matmul(x, transpose_matrices(reshape(all, {results, x.shape()[1]}))) +
         numbers(node, "intercepts", 0);
}

Value transformed(const OnnxNode& node, Value scores) {
  const std::string_view kind = node.choice("post_transform", {"NONE", "LOGISTIC", "SOFTMAX"});
  return kind == "NONE" ? scores : kind == "LOGISTIC" ? sigmoid(scores) : softmax(scores, 1);
}

Values lower_linear_regressor(const OnnxNode& node) {
  return {transformed(node, linear_scores(node, node.attribute("targets", 1)))};
}

Values lower_linear_classifier(const OnnxNode& node) {
  node.ignore("multi_class");
  require<UnsupportedError>(!node.proto().find_attribute("classlabels_strings"),
                            "classes that are named by strings are not supported");
  const auto& classes = node.attribute<Ints>("classlabels_ints");
  const Value scores = linear_scores(node, std::ssize(classes));
  return {gather(constant_list(node.graph(), classes), pick(arg_max(scores, 1), 1, 0), 0),
          transformed(node, scores)};
}

/// A vector gives a matrix of one row.
Values lower_feature_extractor(const OnnxNode& node) {
  const Value given = node.input(0, {.least_rank = 1});
  const Value x = given.rank() == 1 ? unsqueeze(given, 0) : given;
  const Value indices = check_range(node.input(1), x.shape().back() - 1, "feature");
  return {gather(x, reshape(indices, {indices.size()}), x.rank() - 1)};
}

constexpr Lowering rows[] = {
    {.op = "ai.onnx.ml.ArrayFeatureExtractor", .since_opset = 0, .lower = lower_feature_extractor},
    {.op = "ai.onnx.ml.LinearClassifier", .since_opset = 0, .lower = lower_linear_classifier},
    {.op = "ai.onnx.ml.LinearRegressor", .since_opset = 0, .lower = lower_linear_regressor},
    {.op = "ai.onnx.ml.Normalizer", .since_opset = 0, .lower = lower_normalizer},
    {.op = "ai.onnx.ml.Scaler", .since_opset = 0, .lower = lower_scaler},
};

}  // namespace

constinit const Lowerings classical_model_ops = rows;

}  // namespace taut
