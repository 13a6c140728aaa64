#include "import/preparation/repairs.hpp"

#include <algorithm>

#include "base/pieces.hpp"
#include "import/lowering.hpp"
#include "import/preparation/model_editor.hpp"
#include "import/preparation/pytorch.hpp"
#include "ops/constant.hpp"
#include "ops/rules.hpp"

namespace taut {
namespace {

constexpr std::string_view widened_key = "taut.widened_weights";

void report(Findings& findings, std::string_view what, const std::vector<std::string>& names) {
  if (!names.empty()) findings.repairs.push_back(fmt::format("{}: {}", what, quoted_list(names)));
}

/// The shape of a convolution's or a Gemm's bias.
std::optional<Shape> bias_shape(const onnx::Node& node, const Shape& weight) {
  if (weight.size() < 2 || element_count(weight) == 0) return std::nullopt;
  if (is_op(node, "Conv")) return Shape{weight[0]};
  const auto groups = node.attribute_or<int64_t>("group", 1);
  if (is_op(node, "ConvTranspose") && 0 < groups && groups <= weight[0])
    return Shape{weight[1] * groups};
  if (is_op(node, "Gemm"))
    return Shape{weight[node.attribute_or<int64_t>("transB", 0) != 0 ? 0 : 1]};
  return std::nullopt;
}

}  // namespace

void split_merged_by_identity(onnx::Model& model, Findings& findings) {
  ModelEditor editor(model);
  std::unordered_map<std::string, Tensor> floats;
  for (const onnx::Initializer* each : editor.floats()) floats.emplace(each->name, each->tensor());
  std::vector<std::string> split, doubtful;
  for (const onnx::Node& node : model.graph.nodes) {
    if (!is_op(node, "Identity") || node.inputs.size() != 1 || node.outputs.size() != 1) continue;
    const std::string &kept = node.inputs[0], &name = node.outputs[0];
    if (!floats.contains(kept) || editor.is_output(name)) continue;
    const Tensor tensor = floats.at(kept);
    // Each use of a folded weight gets a copy, and those are merged like any equal tensors.
    if (is_made_up(kept) && is_made_up(name) && !editor.readers(name).empty()) {
      const auto is_twin = [&](const Reader& other) {
        return is_later_call(*editor.readers(name)[0].node, *other.node);
      };
      if (std::ranges::any_of(editor.readers(kept), is_twin)) continue;
      if (!is_uniform(tensor)) doubtful.push_back(name);
    }
    floats.emplace(name, tensor);
    editor.remove_node(name);
    editor.add_initializer(name, tensor);
    findings.remarks[name] = fmt::format("was merged with \"{}\"", kept);
    split.push_back(name);
  }
  std::move(editor).finish();
  report(findings, "tensors that were merged for being equal are apart again", split);
  if (doubtful.empty()) return;
  findings.warnings.push_back(
      fmt::format("{} equal the weights of other layers, and are trained apart from them; the file "
                  "does not say "
                  "whether they were tied{}",
                  quoted_list(doubtful), export_hint(model)));
}

void split_merged_by_source(onnx::Model& model, Findings& findings) {
  const Signature signature(model);
  ModelEditor editor(model);
  std::vector<std::string> split;
  for (const onnx::Initializer* merged : editor.floats()) {
    std::vector<std::pair<Source, std::string>> homes;
    if (const Source::Kind own = signature.kind_of(merged->name); own != Source::Kind::unknown) {
      homes.emplace_back(Source{own, merged->name}, merged->name);
    }
    for (const auto& [node, slot] : editor.readers(merged->name)) {
      const Source source = signature.source_of(*node, slot);
      // Something computed may be this very tensor, after an op that changed nothing.
      if (source.kind == Source::Kind::unknown || source.kind == Source::Kind::computed) continue;
      auto home = std::ranges::find(homes, source, &std::pair<Source, std::string>::first);
      if (homes.empty()) {
        home = homes.emplace(home, source, merged->name);
      } else if (home == homes.end()) {
        // Only a tensor in the module's own layout takes the module's name.
        const bool is_as_it_was =
            !is_made_up(merged->name) && signature.kind_of(source.name) == source.kind;
        const std::string name = editor.fresh_name(
            is_as_it_was ? source.name : fmt::format("{}/{}", label_of(*node), slot));
        editor.add_initializer(name, merged->tensor());
        findings.remarks[name] = fmt::format("was merged with \"{}\"", merged->name);
        split.push_back(name);
        home = homes.emplace(home, source, name);
      }
      node->inputs[slot] = home->second;
    }
  }
  std::move(editor).finish();
  report(findings, "tensors that were merged for being equal are apart again", split);
}

void restore_zero_biases(onnx::Model& model, Findings& findings) {
  const Signature signature(model);
  ModelEditor editor(model);
  std::map<std::string, std::string> restored;
  std::vector<std::string> names;
  for (const onnx::Initializer* weight : editor.floats()) {
    for (const auto& [node, slot] : editor.readers(weight->name)) {
      if (slot != 1 || (node->inputs.size() > 2 && !node->inputs[2].empty())) continue;
      const std::optional<Shape> shape = bias_shape(*node, weight->tensor().shape());
      const Source bias = signature.source_of(*node, 2);
      if (!shape || bias.kind != Source::Kind::parameter) continue;
      std::string& name = restored[bias.name];
      if (name.empty()) {
        name = names.emplace_back(editor.fresh_name(bias.name));
        editor.add_initializer(name, Tensor(weight->tensor().dtype(), *shape));
        findings.remarks[name] = "was dropped for being zero";
      }
      node->inputs.resize(2);
      node->inputs.push_back(name);
    }
  }
  std::move(editor).finish();
  report(findings, "biases that were dropped for being zero are back", names);
}

void enable_attention_dropout(onnx::Model& model, Findings& findings) {
  if (model.producer_name != "pytorch" || opset_of(model) < 12) return;
  ModelEditor editor(model);
  const std::string flag = editor.fresh_name("training_mode");
  std::vector<std::string> enabled;
  for (onnx::Node& node : model.graph.nodes) {
    if (!is_op(node, "Dropout") || node.inputs.size() != 2) continue;
    node.inputs.push_back(flag);
    enabled.push_back(label_of(node));
  }
  if (!enabled.empty())
    editor.add_node(onnx::constant_node(flag, scalar_tensor(DType::boolean, 1)));
  std::move(editor).finish();
  report(findings, "dropout that lacked its training_mode input is on", enabled);
}

void restore_batch_statistics(onnx::Model& model, Findings& findings) {
  ModelEditor editor(model);
  std::vector<std::string> restored;
  for (onnx::Node& node : model.graph.nodes) {
    // Taut's own exports keep the metadata, but lack the attribute.
    const auto mode = std::ranges::find(node.attributes, "training_mode", &onnx::Attribute::name);
    if (mode == node.attributes.end() || node.outputs.size() != 1 || !was_training_batch_norm(node))
      continue;
    mode->value = int64_t{1};
    for (const char* statistic : {".running_mean", ".running_var"}) {
      node.outputs.push_back(editor.fresh_name(node.outputs[0] + statistic));
    }
    restored.push_back(label_of(node));
  }
  report(findings, "BatchNorm that was exported while training uses the batch's statistics again",
         restored);
}

void widen_half_weights(onnx::Model& model, Findings& findings,
                        const std::optional<std::string>& folder) {
  ModelEditor editor(model);
  std::vector<std::string> widened;
  for (onnx::Initializer* weight : editor.floats()) {
    const Tensor value = weight->tensor();
    if (!is_half(value.dtype()) || editor.is_output(weight->name)) continue;
    const std::string narrow = editor.fresh_name(fmt::format("{}.{}", weight->name, value.dtype()));
    for (const auto& [node, slot] : editor.readers(weight->name)) node->inputs[slot] = narrow;
    editor.add_node({.op_type = "Cast",
                     .inputs = {weight->name},
                     .outputs = {narrow},
                     .attributes = {{"to", int64_t{onnx::code_of(value.dtype())}}}});
    editor.remove_initializer(weight->name);
    editor.add_initializer(weight->name, cast_in_pieces(value, DType::f32, folder));
    widened.push_back(weight->name);
  }
  if (widened.empty()) return;
  const std::unordered_set<std::string> names(widened.begin(), widened.end());
  std::erase_if(model.graph.value_infos,
                [&](const onnx::ValueInfo& x) { return names.contains(x.name); });
  std::move(editor).finish();
  if (!has_widened_weights(model)) model.metadata.push_back({std::string(widened_key), "1"});
  report(findings, "16-bit weights are held and trained in f32", widened);
}

bool has_widened_weights(const onnx::Model& model) {
  return std::ranges::count(model.metadata, widened_key, &onnx::Property::key) > 0;
}

}  // namespace taut
