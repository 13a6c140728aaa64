#include "import/lowering.hpp"

namespace taut {

std::string qualified_op(const onnx::Node& node) {
  return onnx::is_default_domain(node.domain) ? node.op_type : node.domain + "." + node.op_type;
}

const Lowering* find_lowering(std::string_view op, int64_t opset) {
  const Lowering* newest = nullptr;
  for (const Lowerings family :
       {activation_ops, arithmetic_ops, control_flow_ops, indexing_ops, normalization_ops,
        random_ops, reduction_ops, shape_ops, window_ops}) {
    for (const Lowering& row : family) {
      if (row.op != op || row.since_opset > opset) continue;
      if (!newest || row.since_opset > newest->since_opset) newest = &row;
    }
  }
  return newest;
}

Definition find_definition(const onnx::Model& model, const onnx::Node& node, int64_t opset) {
  if (const Lowering* lowering = find_lowering(qualified_op(node), opset)) return {lowering};
  const bool is_standard = onnx::is_default_domain(node.domain);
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
