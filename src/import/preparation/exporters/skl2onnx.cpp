// scikit-learn's exporter. A pipeline's scalers, projections and kernels were fitted to the data in
// closed form, and their values are in the data's units, so a gradient step would ruin them.

#include "import/lowering.hpp"
#include "import/preparation/exporters/exporter.hpp"
#include "import/preparation/name_parts.hpp"
#include "ops/tables.hpp"

namespace taut {
namespace {

/// Moves a linear model's numbers out of its attributes, into a product in front of the node. The
/// node stays, with an identity matrix, since it also names the classes and transforms the scores.
void lift_coefficients(onnx::Node& node, ModelEditor& editor, Names& lifted) {
  const std::vector<float> coefficients = node.attribute_or("coefficients", std::vector<float>());
  const std::vector<float> intercepts = node.attribute_or("intercepts", std::vector<float>());
  const int64_t results = std::ssize(intercepts), count = std::ssize(coefficients);
  if (results == 0 || count == 0 || count % results != 0 || node.inputs.empty()) return;
  const std::string matrix = editor.fresh_name("coefficient"),
                    bias = editor.fresh_name("intercepts");
  editor.add_initializer(matrix, Tensor({results, count / results}, coefficients));
  editor.add_initializer(bias, Tensor({results}, intercepts));
  lifted.insert(lifted.end(), {matrix, bias});

  const auto add = [&](const std::string& op, Names inputs, const std::string& output,
                       std::vector<onnx::Attribute> attributes = {}) {
    const std::string name = editor.fresh_name(output);
    editor.add_before(node, {.name = name,
                             .op_type = op,
                             .inputs = std::move(inputs),
                             .outputs = {name},
                             .attributes = std::move(attributes)});
    return name;
  };
  const int64_t f32 = onnx::code_of(DType::f32);
  const std::string x = add("Cast", {node.inputs[0]}, "features", {{"to", f32}});
  node.inputs[0] = add("Gemm", {x, matrix, bias}, "scores", {{"transB", int64_t{1}}});
  std::vector<float> identity(table_size({results, results}));
  for (int64_t i = 0; i < results; ++i) identity[i * results + i] = 1;
  for (onnx::Attribute& attribute : node.attributes) {
    if (attribute.name == "coefficients") attribute.value = identity;
    if (attribute.name == "intercepts") attribute.value = std::vector<float>(results);
  }
}

class Skl2onnx : public Exporter {
 public:
  void restore_weights(onnx::Model& model, Findings& findings) override {
    ModelEditor editor(model);
    Names lifted;
    for (onnx::Node& node : model.graph.nodes) {
      if (qualified_op(node).starts_with("ai.onnx.ml.Linear"))
        lift_coefficients(node, editor, lifted);
    }
    std::move(editor).finish();
    if (lifted.empty()) return;
    // A file with only ops of ai.onnx.ml names the first opset, or none.
    constexpr int64_t least_opset = 9;
    if (opset_of(model) <= 1) {
      std::erase_if(model.opsets, [](const auto& x) { return onnx::is_default_domain(x.domain); });
      model.opsets.push_back({"", least_opset});
    }
    findings.add_repair("coefficients that were attributes are initializers", lifted);
  }

  /// Networks and linear models call their weights after `coef_` and `intercept_`.
  std::optional<Decision> likely_role(const Candidate& tensor) const override {
    using enum InitializerInfo::Role;
    if (has_part(tensor.name, "coef") || has_part(tensor.name, "intercept"))
      return Decision{parameter, "a weight of the estimator"};
    if (tensor.value.shape().empty()) return std::nullopt;
    return Decision{buffer, "fitted by scikit-learn, and no weight of the estimator"};
  }
};

}  // namespace

std::unique_ptr<Exporter> skl2onnx_rules() { return std::make_unique<Skl2onnx>(); }

}  // namespace taut
