#include "import/preparation/half_weights.hpp"

#include <algorithm>
#include <array>

#include "base/elements.hpp"
#include "base/globs.hpp"
#include "base/pieces.hpp"
#include "import/lowering.hpp"
#include "import/preparation/model_editor.hpp"
#include "ops/rules.hpp"

namespace taut {
namespace {

constexpr std::string_view widened_key = "taut.widened_weights";

void widen_bfloat16(onnx::Initializer& initializer) {
  const auto* tensor = std::get_if<Tensor>(&initializer.content);
  if (tensor && tensor->dtype() == DType::bf16) initializer.content = cast(*tensor, DType::f32);
}

void widen_bfloat16(onnx::ValueInfo& value) {
  std::optional<TensorInfo> info = onnx::find_tensor_info(value);
  if (!info || info->dtype != DType::bf16) return;
  info->dtype = DType::f32;
  value.type = onnx::value_info(*info).type;
}

void widen_bfloat16(onnx::Graph& graph);

void widen_bfloat16(onnx::Node& node) {
  constexpr std::array types = {"dtype",     "output_datatype",   "output_dtype",
                                "precision", "softmax_precision", "stash_type",
                                "to"};
  for (onnx::Attribute& attribute : node.attributes) {
    if (auto* tensor = std::get_if<onnx::Initializer>(&attribute.value)) widen_bfloat16(*tensor);
    if (auto* graph = std::get_if<onnx::Graph>(&attribute.value)) widen_bfloat16(*graph);
    auto* code = std::get_if<int64_t>(&attribute.value);
    if (code && *code == onnx::code_of(DType::bf16) &&
        std::ranges::count(types, attribute.name) > 0)
      *code = onnx::code_of(DType::f32);
  }
}

void widen_bfloat16(onnx::Graph& graph) {
  for (onnx::Initializer& initializer : graph.initializers) widen_bfloat16(initializer);
  for (onnx::Node& node : graph.nodes) widen_bfloat16(node);
  for (auto* declarations : {&graph.inputs, &graph.outputs})
    for (onnx::ValueInfo& value : *declarations) widen_bfloat16(value);
  // Nothing needs these, and the type of a sequence may hide a bf16.
  std::erase_if(graph.value_infos,
                [](const onnx::ValueInfo& value) { return !onnx::find_tensor_info(value); });
  for (onnx::ValueInfo& value : graph.value_infos) widen_bfloat16(value);
}

/// The casts that stood before the weights now change nothing.
void remove_casts_of_weights(onnx::Model& model) {
  ModelEditor editor(model);
  for (const onnx::Node& node : model.graph.nodes) {
    if (!is_op(node, "Cast") || node.inputs.size() != 1 || node.outputs.size() != 1) continue;
    const Tensor* weight = editor.find_float(node.inputs[0]);
    if (!weight || editor.is_output(node.outputs[0]) ||
        node.attribute_or<int64_t>("to", 0) != onnx::code_of(weight->dtype()))
      continue;
    for (const auto& [reader, slot] : editor.readers(node.outputs[0]))
      reader->inputs[slot] = node.inputs[0];
    editor.remove_node(node.outputs[0]);
  }
  std::move(editor).finish();
}

}  // namespace

std::set<std::string> find_stored_halves(onnx::Model& model) {
  const auto widens = [](const Reader& reader) {
    return is_op(*reader.node, "Cast") &&
           reader.node->attribute_or<int64_t>("to", 0) == onnx::code_of(DType::f32);
  };
  const ModelEditor editor(model);
  std::set<std::string> names;
  for (const onnx::Initializer* weight : editor.floats()) {
    if (!is_half(weight->tensor().dtype())) continue;
    if (editor.is_output(weight->name) ||
        !std::ranges::all_of(editor.readers(weight->name), widens))
      return {};
    names.insert(weight->name);
  }
  // A declaration would be wrong once the weight is widened.
  const auto is_one = [&](const onnx::ValueInfo& value) { return names.contains(value.name); };
  const bool is_declared = std::ranges::any_of(model.graph.inputs, is_one) ||
                           std::ranges::any_of(model.graph.value_infos, is_one);
  return is_declared ? std::set<std::string>() : names;
}

void widen_stored_halves(onnx::Model& model, std::vector<InitializerInfo>& initializers,
                         const std::vector<std::string>& trained_globs,
                         const std::optional<std::string>& folder) {
  const std::set<std::string> halves = find_stored_halves(model);
  for (size_t i = 0; i < initializers.size(); ++i) {
    InitializerInfo& info = initializers[i];
    const auto names_it = [&](const std::string& glob) { return matches(glob, info.name); };
    if (!halves.contains(info.name) || (info.role != InitializerInfo::Role::parameter &&
                                        std::ranges::none_of(trained_globs, names_it)))
      continue;
    onnx::Initializer& weight = model.graph.initializers[i];
    weight.content = cast_in_pieces(weight.tensor(), info.dtype = DType::f32, folder);
  }
}

void widen_half_weights(onnx::Model& model, Findings& findings,
                        const std::optional<std::string>& folder) {
  if (!find_stored_halves(model).empty()) return;
  ModelEditor editor(model);
  std::vector<std::string> widened;
  for (onnx::Initializer* weight : editor.floats()) {
    const Tensor value = weight->tensor();
    if (!is_half(value.dtype()) || editor.is_output(weight->name)) continue;
    const std::string narrow = editor.fresh_name(fmt::format("{}.{}", weight->name, value.dtype()));
    editor.store_as(*weight, cast_in_pieces(value, DType::f32, folder),
                    {.op_type = "Cast",
                     .inputs = {weight->name},
                     .outputs = {narrow},
                     .attributes = {{"to", int64_t{onnx::code_of(value.dtype())}}}});
    widened.push_back(weight->name);
  }
  if (widened.empty()) return;
  std::move(editor).finish();
  if (!has_widened_weights(model)) model.metadata.push_back({std::string(widened_key), "1"});
  findings.add_repair("16-bit weights are held and trained in f32", widened);
}

bool has_widened_weights(const onnx::Model& model) {
  return std::ranges::count(model.metadata, widened_key, &onnx::Property::key) > 0;
}

void replace_bfloat16(onnx::Model& model) {
  if (!has_widened_weights(model)) return;
  widen_bfloat16(model.graph);
  for (onnx::Function& function : model.functions) {
    for (onnx::Node& node : function.nodes) widen_bfloat16(node);
  }
  remove_casts_of_weights(model);
}

}  // namespace taut
