#include "tune/targets.hpp"

#include <algorithm>
#include <ranges>

#include "base/errors.hpp"
#include "base/globs.hpp"
#include "base/types.hpp"
#include "tune/drafting.hpp"

namespace taut {
namespace {

using Names = std::set<std::string>;

bool is_default(const Layer& layer) { return layer.is_multiplied && !layer.is_embedding; }

bool is_named_by(const Layer& layer, const std::string& target) {
  return matches(target, layer.weight) || matches(target, layer.path) ||
         matches("*." + target, layer.path);
}

/// All tensors on which the nodes that read these weights depend.
Names upstream_of(const onnx::Graph& graph, const Names& weights) {
  // A weight may be transposed or split before it meets an activation.
  Names derived = weights, activations, upstream;
  for (const onnx::ValueInfo& input : graph.inputs) activations.insert(input.name);
  for (const onnx::Initializer& initializer : graph.initializers)
    activations.erase(initializer.name);
  std::vector<bool> applies_weight;
  for (const onnx::Node& node : graph.nodes) {
    bool reads_weight = false, reads_data = false;
    for_each_read(node, [&](const std::string& x) {
      reads_weight |= derived.contains(x), reads_data |= activations.contains(x);
    });
    if (reads_data || reads_weight)
      (reads_data ? activations : derived).insert(node.outputs.begin(), node.outputs.end());
    applies_weight.push_back(reads_weight && reads_data);
  }
  for (int64_t i = std::ssize(graph.nodes) - 1; i >= 0; --i) {
    const auto is_upstream = [&](const std::string& y) {
      return !y.empty() && upstream.contains(y);
    };
    if (applies_weight[i] || std::ranges::any_of(graph.nodes[i].outputs, is_upstream))
      for_each_read(graph.nodes[i], [&](const std::string& x) { upstream.insert(x); });
  }
  return upstream;
}

/// The weights that the module has frozen, but for a base under a head. That is several layers
/// which lead to the trained ones, and hold over ten times as many numbers.
Names kept_frozen(const onnx::Model& model, const std::vector<Layer>& layers) {
  Names frozen, trained;
  const ModuleRecord module = read_module_record(model).value_or(ModuleRecord());
  for (const auto& [name, role] : module.roles) {
    if (role == InitializerInfo::Role::frozen) frozen.insert(name);
  }
  if (frozen.empty()) return frozen;
  int64_t head_size = 0, base_size = 0, base_layers = 0;
  for (const Layer& layer : layers | std::views::filter(is_default)) {
    if (frozen.contains(layer.weight)) continue;
    trained.insert(layer.weight);
    head_size += element_count(layer.shape);
  }
  const Names base = upstream_of(model.graph, trained);
  for (const Layer& layer : layers | std::views::filter(is_default)) {
    if (frozen.contains(layer.weight) && base.contains(layer.weight))
      base_size += element_count(layer.shape), ++base_layers;
  }
  if (base_layers > 1 && base_size > 10 * head_size)
    std::erase_if(frozen, [&](const std::string& name) { return base.contains(name); });
  return frozen;
}

}  // namespace

std::vector<Layer> choose_targets(const onnx::Model& model, std::vector<Layer> layers,
                                  const std::vector<std::string>& targets) {
  const Names frozen = kept_frozen(model, layers);
  Names chosen;
  const auto choose = [&](const auto& is_wanted) {
    Names wanted, thawed;
    for (const Layer& layer : layers) {
      if (is_wanted(layer)) (frozen.contains(layer.weight) ? thawed : wanted).insert(layer.weight);
    }
    if (wanted.empty()) wanted = thawed;
    chosen.insert(wanted.begin(), wanted.end());
    return !wanted.empty();
  };
  std::vector<std::string> paths;
  std::ranges::transform(layers, std::back_inserter(paths), &Layer::path);
  for (const std::string& target : targets) {
    require<InputError>(choose([&](const Layer& layer) { return is_named_by(layer, target); }),
                        "LoRA's target \"{}\" matches none of the model's layers, which are {}",
                        target, quoted_list(paths));
  }
  require<InputError>(
      !targets.empty() || choose(is_default),
      "LoRA finds no weight of a product or a convolution to adapt; the model's layers are {}",
      quoted_list(paths));
  std::erase_if(layers, [&](const Layer& layer) { return !chosen.contains(layer.weight); });
  return layers;
}

}  // namespace taut
