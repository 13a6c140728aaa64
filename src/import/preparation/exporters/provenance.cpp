// Finds which tools wrote a file. Quantisers and optimisers replace the producer's name, but keep
// the graph's name, its metadata and the names of most nodes.

#include <algorithm>

#include "base/types.hpp"
#include "import/popart.hpp"
#include "import/preparation/exporters/exporter.hpp"
#include "import/preparation/name_parts.hpp"
#include "import/preparation/pytorch.hpp"

namespace taut {
namespace {

bool has_node_named(const onnx::Model& model, std::string_view start) {
  return std::ranges::any_of(model.graph.nodes,
                             [&](const onnx::Node& node) { return node.name.starts_with(start); });
}

/// Dynamo calls its nodes "node_Conv_1" and the like, also in a file stripped of its metadata.
bool is_from_torchscript(const onnx::Model& model) {
  return is_from_pytorch(model) && !has_node_named(model, "node_");
}

bool is_from_tf2onnx(const onnx::Model& model) {
  return model.producer_name == "tf2onnx" || model.graph.name == "tf2onnx";
}

bool is_from_skl2onnx(const onnx::Model& model) {
  return model.producer_name == "skl2onnx" || model.graph.name.starts_with("ONNX(");
}

bool is_from_paddle(const onnx::Model& model) {
  return model.producer_name == "PaddlePaddle" || has_part(model.graph.name, "PaddlePaddle") ||
         model.graph.name == "paddle-onnx" || has_node_named(model, "p2o.");
}

/// Without this sign, a Constant node is what it says. Older versions of paddle2onnx leave no
/// other.
bool has_weights_only_in_constants(const onnx::Model& model) {
  const auto is_weight = [](const Tensor* x) {
    return x && is_float(x->dtype()) && x->shape().size() > 1;
  };
  const auto is_stored = [&](const onnx::Initializer& each) {
    return is_weight(std::get_if<Tensor>(&each.content));
  };
  if (std::ranges::any_of(model.graph.initializers, is_stored)) return false;
  NameSet matrices;
  return std::ranges::any_of(model.graph.nodes, [&](const onnx::Node& node) {
    if (is_weight(constant_tensor(node))) matrices.insert(node.outputs[0]);
    return is_any_of(node, {"Conv", "Gemm", "MatMul"}) && node.inputs.size() > 1 &&
           matrices.contains(node.inputs[1]);
  });
}

/// Any quantiser leaves weights of at most 8 bits.
bool is_quantised(const onnx::Model& model) {
  return model.producer_name == "onnx.quantize" ||
         std::ranges::any_of(model.graph.initializers, [](const onnx::Initializer& each) {
           const auto* tensor = std::get_if<Tensor>(&each.content);
           return tensor && is_integer(tensor->dtype()) && size_of(tensor->dtype()) == 1;
         });
}

}  // namespace

bool is_from_pytorch(const onnx::Model& model) {
  const std::string& graph = model.graph.name;
  return model.producer_name == "pytorch" || graph == "torch_jit" || graph == "torch-jit-export" ||
         (graph == "main_graph" && model.producer_name == "onnx.quantize");
}

Provenance find_provenance(const onnx::Model& model) {
  Provenance provenance = {.is_deliberate = model.producer_name == "taut" || is_from_popart(model)};
  auto& exporters = provenance.exporters;
  if (is_from_popart(model)) return provenance;
  if (is_quantised(model)) exporters.push_back(quantiser_rules());
  const bool is_from_dynamo = !GraphSignature(model).empty();
  if (is_from_dynamo) {
    exporters.push_back(dynamo_rules(model));
  } else if (is_from_torchscript(model)) {
    exporters.push_back(torchscript_rules());
  }
  if (is_from_dynamo || is_from_pytorch(model)) exporters.push_back(pytorch_rules());
  if (is_from_tf2onnx(model)) exporters.push_back(tf2onnx_rules());
  if (is_from_skl2onnx(model)) exporters.push_back(skl2onnx_rules());
  const bool is_anonymous = exporters.empty() && !provenance.is_deliberate;
  if (is_from_paddle(model) || (is_anonymous && has_weights_only_in_constants(model)))
    exporters.push_back(paddle_rules());
  return provenance;
}

}  // namespace taut
