#include "import/preparation/evaluation_mode.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "formats/onnx_metadata.hpp"
#include "import/import.hpp"
#include "import/lowering.hpp"
#include "import/popart.hpp"
#include "import/preparation/model_editor.hpp"

namespace taut {
namespace {

using Names = std::unordered_set<std::string>;

constexpr std::string_view mode_key = "taut.mode";

void collect_reads(const onnx::Node& node, Names& read) {
  for_each_read(node, [&](const std::string& name) { read.insert(name); });
}

Names reads_of(const onnx::Graph& graph) {
  Names read;
  for (const onnx::ValueInfo& output : graph.outputs) read.insert(output.name);
  for (const onnx::Node& node : graph.nodes) collect_reads(node, read);
  return read;
}

/// Such a model says what evaluation runs, so that nothing has to be inferred.
bool was_traced_in_evaluation(const onnx::Model& model) {
  return std::ranges::count(model.metadata, "taut.traced_modes", &onnx::Property::key) > 0;
}

bool is_of_other_mode(const onnx::ValueInfo& output, Mode mode) {
  return onnx::metadata(output, mode_key) == (mode == Mode::eval ? "train" : "eval");
}

/// Returns the node in the branch for this mode, or null unless `node` switches between modes.
const onnx::Node* chosen_branch(const onnx::Node& node, Mode mode) {
  if (!is_op(node, "If") || node.inputs != std::vector<std::string>{"taut.training"})
    return nullptr;
  const auto* branch = node.find_attribute(mode == Mode::eval ? "else_branch" : "then_branch");
  const auto* graph = branch ? std::get_if<onnx::Graph>(&branch->value) : nullptr;
  return graph && graph->nodes.size() == 1 ? graph->nodes.data() : nullptr;
}

NodeReplacements replacements_for(const onnx::Model& model, Mode mode) {
  if (!was_traced_in_evaluation(model))
    return mode == Mode::eval ? without_training_noise(model) : NodeReplacements();
  NodeReplacements replacements;
  for (const onnx::Node& node : model.graph.nodes) {
    const onnx::Node* branch = chosen_branch(node, mode);
    if (branch) (replacements[&node] = *branch).outputs = node.outputs;
  }
  return replacements;
}

/// Returns the nodes that become unread with these replacements and without these outputs.
std::unordered_set<const onnx::Node*> orphans(const onnx::Model& model, Mode mode,
                                              const Names& was_read,
                                              const NodeReplacements& replacements = {},
                                              const Names& lacking = {}) {
  const bool skips_updates = mode == Mode::eval && was_traced_in_evaluation(model);
  Names is_read;
  for (const onnx::ValueInfo& output : model.graph.outputs) {
    if (!lacking.contains(output.name)) is_read.insert(output.name);
  }
  std::unordered_set<const onnx::Node*> found;
  for (const onnx::Node& node : model.graph.nodes | std::views::reverse) {
    const auto has_result_in = [&](const Names& names) {
      return std::ranges::any_of(node.outputs,
                                 [&](const auto& y) { return !y.empty() && names.contains(y); });
    };
    if ((skips_updates && is_assignment(node)) ||
        (has_result_in(was_read) && !has_result_in(is_read))) {
      found.insert(&node);
    } else {
      collect_reads(replacements.contains(&node) ? replacements.at(&node) : node, is_read);
    }
  }
  return found;
}

/// Makes the replacements, and takes out the outputs that only the other mode has.
void choose_mode(onnx::Model& model, Mode mode) {
  const NodeReplacements replacements = replacements_for(model, mode);
  for (onnx::Node& node : model.graph.nodes) {
    if (replacements.contains(&node)) node = replacements.at(&node);
  }
  std::erase_if(model.graph.outputs, [&](const auto& y) { return is_of_other_mode(y, mode); });
  // The outputs that are left now exist in whatever mode the model is run.
  for (onnx::ValueInfo& output : model.graph.outputs) {
    if (!onnx::metadata(output, mode_key).empty()) output.unknown.clear();
  }
}

/// Takes out the nodes and inputs that were read, but are no longer. Returns all such tensors.
Names remove_unread(onnx::Model& model, Mode mode, Names was_read) {
  onnx::Graph& graph = model.graph;
  const auto removed = orphans(model, mode, was_read);
  std::erase_if(graph.nodes, [&](const onnx::Node& node) { return removed.contains(&node); });
  for (const std::string& name : reads_of(graph)) was_read.erase(name);
  const auto is_unread = [&](const onnx::ValueInfo& x) { return was_read.contains(x.name); };
  std::erase_if(graph.inputs, is_unread);
  std::erase_if(graph.value_infos, is_unread);
  return was_read;
}

/// In evaluation mode the node may have only its first output. The others are means and variances
/// in turn; any that is still read becomes a copy of the stored statistic.
void drop_batch_statistics(onnx::Node& node, const Names& read, std::vector<onnx::Node>& copies) {
  std::erase_if(node.attributes, [](const auto& a) { return a.name == "training_mode"; });
  if (node.inputs.size() != 5 || node.outputs.empty()) return;
  for (size_t i = 1; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty() || !read.contains(node.outputs[i])) continue;
    copies.push_back({.op_type = "Identity",
                      .inputs = {node.inputs[i % 2 == 1 ? 3 : 4]},
                      .outputs = {node.outputs[i]}});
  }
  node.outputs.resize(1);
}

void switch_nodes(std::vector<onnx::Node>& nodes, const Names& read) {
  std::vector<onnx::Node> old = std::exchange(nodes, {});
  nodes.reserve(old.size());
  for (onnx::Node& node : old) {
    for (onnx::Graph* graph : subgraphs_of(node)) switch_nodes(graph->nodes, read);
    if (onnx::is_default_domain(node.domain)) {
      if (node.op_type == "BatchNormalization") drop_batch_statistics(node, read, nodes);
      // A missing training_mode would be false too, but would look as if an exporter forgot it.
      if (node.op_type == "Dropout" && node.inputs.size() > 2 && !node.outputs.empty() &&
          !always_drops(node)) {
        node.inputs[2] = node.outputs[0] + ".training_mode";
        while (read.contains(node.inputs[2])) node.inputs[2] += '_';
        nodes.push_back(onnx::constant_node(node.inputs[2], scalar_tensor(DType::boolean, 0)));
      }
    }
    nodes.push_back(std::move(node));
  }
}

}  // namespace

NodesInMode::NodesInMode(const onnx::Model& model, Mode mode)
    : replacements_(replacements_for(model, mode)) {
  if (!was_traced_in_evaluation(model)) return;
  for (const onnx::ValueInfo& output : model.graph.outputs) {
    if (mode != Mode::eval && is_of_other_mode(output, mode)) lacking_.insert(output.name);
  }
  skipped_ = orphans(model, mode, reads_of(model.graph), replacements_, lacking_);
}

const onnx::Node* NodesInMode::operator()(const onnx::Node& node) const {
  if (skipped_.contains(&node)) return nullptr;
  const auto found = replacements_.find(&node);
  return found == replacements_.end() ? &node : &found->second;
}

bool always_drops(const onnx::Node& node) { return onnx::metadata(node, mode_key) == "both"; }

// Only the text of the traced call still shows that the module had running statistics.
void require_running_statistics(const onnx::Model& model) {
  for (const onnx::Node& node : model.graph.nodes) {
    if (!is_op(node, "InstanceNormalization")) continue;
    require<UnsupportedError>(
        onnx::metadata(node, "pkg.torch.onnx.fx_node").find("running_mean") == std::string::npos,
        "{} has running statistics in its module, which evaluation needs, but the exporter left "
        "them out\n  hint: use taut.from_torch, or export the module in evaluation mode; the mode "
        "\"train\" runs this file with each sample's own statistics.",
        describe(node));
  }
}

Model as_called_in(Mode mode, const Model& model) {
  if (!was_traced_in_evaluation(ModelAccess::proto(model))) return model;
  onnx::Model copy = ModelAccess::proto(model);
  choose_mode(copy, mode);
  remove_unread(copy, mode, reads_of(ModelAccess::proto(model).graph));
  return ModelAccess::wrap(std::move(copy));
}

void switch_to_evaluation(onnx::Model& model) {
  require_running_statistics(model);
  const Names was_read = reads_of(model.graph);
  choose_mode(model, Mode::eval);
  switch_nodes(model.graph.nodes, was_read);
  const Names unread = remove_unread(model, Mode::eval, was_read);
  std::erase_if(model.graph.initializers, [&](const auto& x) { return unread.contains(x.name); });
  for (onnx::Function& function : model.functions) {
    Names read = {function.outputs.begin(), function.outputs.end()};
    for (const onnx::Node& node : function.nodes) collect_reads(node, read);
    switch_nodes(function.nodes, read);
  }
}

}  // namespace taut
