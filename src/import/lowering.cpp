#include "import/lowering.hpp"

namespace taut {

const Lowering* find_lowering(std::string_view op, int64_t opset) {
  const Lowering* newest = nullptr;
  for (const Lowerings family : {activation_ops, arithmetic_ops, indexing_ops, normalization_ops,
                                 reduction_ops, shape_ops, window_ops}) {
    for (const Lowering& row : family) {
      if (row.op != op || row.since_opset > opset) continue;
      if (!newest || row.since_opset > newest->since_opset) newest = &row;
    }
  }
  return newest;
}

Definition find_definition(const onnx::Model& model, const onnx::Node& node, int64_t opset) {
  const bool is_standard = onnx::is_default_domain(node.domain);
  if (is_standard) {
    if (const Lowering* lowering = find_lowering(node.op_type, opset)) return {lowering};
  }
  for (const onnx::Function& function : model.functions) {
    const bool in_domain =
        is_standard ? onnx::is_default_domain(function.domain) : function.domain == node.domain;
    if (in_domain && function.name == node.op_type && function.overload == node.overload) {
      return {.function = &function};
    }
  }
  return {};
}

int64_t opset_of(const onnx::Model& model, const onnx::Function* function) {
  const int64_t outer = onnx::opset_version(model.opsets).value_or(0);
  return function ? onnx::opset_version(function->opsets).value_or(outer) : outer;
}

}  // namespace taut
