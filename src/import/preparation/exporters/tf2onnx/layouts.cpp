// Layers whose weights tf2onnx writes in a form that predicts the same but trains differently.

#include <algorithm>

#include "import/preparation/exporters/layers.hpp"
#include "import/preparation/exporters/tf2onnx/tf2onnx.hpp"
#include "import/preparation/name_parts.hpp"

namespace taut::tf2onnx {
namespace {

using enum InitializerInfo::Role;

/// The stored operand of one of the ops of tf.nn.batch_normalization, or "".
std::string folded_operand(const onnx::Node& node, std::string_view op, const ModelEditor& graph) {
  // A LayerNormalization uses the same function, but there its scale is computed.
  const std::string_view wanted = op == "Mul" ? "mul_1" : "add_1";
  if (!is_op(node, op) || !has_part(node.name, "batchnorm") || last_part(node.name) != wanted ||
      node.outputs.size() != 1)
    return "";
  const auto stored = std::ranges::find_if(
      node.inputs, [&](const std::string& input) { return graph.find_float(input) != nullptr; });
  return stored == node.inputs.end() ? "" : *stored;
}

/// The first half of each row, if the second is zero throughout.
std::optional<Tensor> first_half(const Tensor& biases) {
  const Shape& shape = biases.shape();
  if (shape.size() != 2 || shape[1] % 2 != 0 || biases.size() == 0) return std::nullopt;
  Tensor half(biases.dtype(), {shape[0], shape[1] / 2});
  const Elements all(biases);
  const MutableElements kept(half);
  for (int64_t i = 0; i < half.size(); ++i) {
    const int64_t width = shape[1] / 2, at = i / width * shape[1] + i % width;
    if (all.real(at + width) != 0) return std::nullopt;
    kept.set(i, all, at);
  }
  return half;
}

/// Keras's GRU has two biases as well if it applies the reset gate after the product.
bool has_one_bias_in_keras(const Reader& reader) {
  return reader.slot == 3 && is_any_of(*reader.node, {"GRU", "LSTM", "RNN"}) &&
         reader.node->attribute_or<int64_t>("linear_before_reset", 0) == 0;
}

}  // namespace

void unfold_batch_norms(onnx::Model& model, Decisions& decisions, Findings& findings) {
  ModelEditor editor(model);
  // The new gammas and betas are keyed by the scale, so that the calls of one layer share them.
  std::map<std::string, std::pair<std::string, std::string>> made;
  Names unfolded;
  for (onnx::Node& node : model.graph.nodes) {
    const std::string scale = folded_operand(node, "Mul", editor);
    if (scale.empty()) continue;
    decisions[scale] = {buffer, "the folded statistics of a BatchNorm"};
    onnx::Node* last = &node;
    // A shift of zero is dropped.
    for (const Reader& reader : editor.readers(node.outputs[0])) {
      const std::string shift = folded_operand(*reader.node, "Add", editor);
      if (shift.empty()) continue;
      decisions[shift] = decisions[scale];
      last = reader.node;
    }
    auto& [gamma, beta] = made[scale];
    if (gamma.empty()) {
      const std::string& layer = unfolded.emplace_back(layer_of(node));
      const auto add = [&](std::string_view leaf, double value) {
        std::string name = editor.fresh_name(fmt::format("{}/{}", layer, leaf));
        editor.add_initializer(name, filled(type_of(*editor.find_float(scale)), value));
        decisions[name] = {parameter, "follows a folded BatchNorm"};
        return name;
      };
      gamma = add("gamma", 1), beta = add("beta", 0);
    }
    editor.apply_after(*last, "Mul", gamma);
    editor.apply_after(*last, "Add", beta);
  }
  std::move(editor).finish();
  findings.add_repair("folded BatchNorms keep their statistics, and learn a new gamma and beta",
                      unfolded);
}

void fix_second_biases(onnx::Model& model, Findings& findings) {
  ModelEditor editor(model);
  Names halved;
  for (onnx::Initializer* biases : editor.floats()) {
    const ReaderList& readers = editor.readers(biases->name);
    if (readers.empty() || !std::ranges::all_of(readers, has_one_bias_in_keras)) continue;
    const std::optional<Tensor> half = first_half(biases->tensor());
    if (!half) continue;
    const std::string zeros = editor.fresh_name(biases->name + "/zeros");
    editor.add_node(onnx::constant_node(zeros, Tensor(half->dtype(), half->shape())));
    editor.store_as(*biases, *half,
                    {.op_type = "Concat",
                     .inputs = {biases->name, zeros},
                     .outputs = {editor.fresh_name(biases->name + "/both")},
                     .attributes = {{"axis", int64_t{1}}}});
    halved.push_back(biases->name);
  }
  std::move(editor).finish();
  findings.add_repair("recurrent layers train one bias, as in Keras, and not two", halved);
}

}  // namespace taut::tf2onnx
