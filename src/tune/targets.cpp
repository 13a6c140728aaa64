#include "tune/targets.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "base/errors.hpp"
#include "base/globs.hpp"
#include "base/types.hpp"
#include "formats/folders/encoder_decoder.hpp"
#include "tune/node_builder.hpp"

namespace taut {
namespace {

using Names = std::set<std::string>;

bool is_default(const Layer& layer) { return layer.is_multiplied && !layer.is_embedding; }

bool is_named_by(const Layer& layer, const std::string& target) {
  return (!layer.first_output && matches(target, layer.weight)) || matches(target, layer.path) ||
         matches("*." + target, layer.path);
}

/// Replaces each fused layer by its parts, unless the targets name it and none of them.
std::vector<Layer> with_parts_apart(std::vector<Layer> layers,
                                    const std::vector<std::string>& targets) {
  const auto is_named = [&](const Layer& layer) {
    return std::ranges::any_of(targets, [&](const auto& x) { return is_named_by(layer, x); });
  };
  std::vector<Layer> all;
  for (Layer& layer : layers) {
    std::vector<Layer> parts = parts_of(layer);
    if (parts.empty() || (is_named(layer) && std::ranges::none_of(parts, is_named)))
      parts = {std::move(layer)};
    std::ranges::move(parts, std::back_inserter(all));
  }
  return all;
}

/// A set of small numbers.
class Bits {
 public:
  bool has(size_t i) const { return i / 64 < words_.size() && (words_[i / 64] >> i % 64 & 1) != 0; }
  bool empty() const { return words_.empty(); }
  void add(size_t i) {
    words_.resize(std::max(words_.size(), i / 64 + 1));
    words_[i / 64] |= uint64_t{1} << i % 64;
  }
  void add(const Bits& other) {
    words_.resize(std::max(words_.size(), other.words_.size()));
    for (size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
  }
  bool meets(const Bits& other) const {
    for (size_t i = 0; i < std::min(words_.size(), other.words_.size()); ++i) {
      if ((words_[i] & other.words_[i]) != 0) return true;
    }
    return false;
  }

 private:
  std::vector<uint64_t> words_;
};

/// The graph's inputs and the layers on which something depends, by their places in their lists.
struct Sources {
  Bits inputs, layers;

  void add(const Sources& other) { inputs.add(other.inputs), layers.add(other.layers); }
};

/// Returns for each layer the sources of the nodes that apply its weight, the layer included.
std::vector<Sources> sources_of(const onnx::Graph& graph, const std::vector<Layer>& layers) {
  std::unordered_map<std::string, Sources> tensors;
  for (size_t i = 0; i < graph.inputs.size(); ++i) tensors[graph.inputs[i].name].inputs.add(i);
  for (const onnx::Initializer& initializer : graph.initializers) tensors.erase(initializer.name);
  for (size_t i = 0; i < layers.size(); ++i) tensors[layers[i].weight].layers.add(i);
  std::vector<Sources> found(layers.size());
  for (const onnx::Node& node : graph.nodes) {
    if (node.op_type == "Shape" || node.op_type == "Size") continue;
    // A weight may be transposed or split before it meets the data.
    Sources all;
    Bits weights;
    for_each_read(node, [&](const std::string& name) {
      const auto x = tensors.find(name);
      if (name.empty() || x == tensors.end()) return;
      all.add(x->second);
      if (x->second.inputs.empty()) weights.add(x->second.layers);
    });
    for (size_t i = 0; i < layers.size() && !all.inputs.empty() && !weights.empty(); ++i) {
      if (weights.has(i)) found[i].add(all);
    }
    for (const std::string& y : node.outputs) tensors[y].add(all);
  }
  return found;
}

enum class TargetChoice : uint8_t { adapt, keep, unclear };

/// What the graph's structure says of the layers that a module has frozen.
class FrozenLayerAnalysis {
 public:
  FrozenLayerAnalysis(const onnx::Model& model, const std::vector<Layer>& layers)
      : is_frozen_(layers.size()), towers_(layers.size()) {
    Names frozen;
    const ModuleRecord module = read_module_record(model).value_or(ModuleRecord());
    for (const auto& [name, role] : module.roles) {
      if (role == InitializerInfo::Role::frozen) frozen.insert(name);
    }
    if (frozen.empty()) return;
    sources_ = sources_of(model.graph, layers);
    for (size_t i = 0; i < layers.size(); ++i) {
      is_frozen_[i] = frozen.contains(layers[i].weight), towers_[i] = i;
      if (!is_default(layers[i])) continue;
      defaults_.push_back(i);
      is_frozen_[i] ? frozen_.add(i) : trained_.push_back(i);
    }
    for (const size_t a : defaults_) {
      for (const size_t b : defaults_) {
        const size_t from = towers_[a], to = towers_[b];
        if (from != to && leads_to(a, b)) std::ranges::replace(towers_, from, to);
      }
    }
  }

  /// Returns a number that two layers share if one of them leads to the other.
  size_t tower_of(size_t layer) const { return towers_[layer]; }

  TargetChoice choice_for(size_t layer) const {
    if (!is_frozen_[layer]) return TargetChoice::adapt;
    if (sources_[layer].inputs.empty()) return TargetChoice::keep;
    const auto is_beside = [&](size_t other) {
      return !leads_to(layer, other) && sources_[layer].inputs.meets(sources_[other].inputs);
    };
    if (trained_.empty()) {
      // Of two frozen models with one input, either may be the other's reference.
      const auto is_rival = [&](size_t other) {
        return towers_[other] != towers_[layer] && is_beside(other);
      };
      return frozen_.has(layer) && std::ranges::any_of(defaults_, is_rival) ? TargetChoice::unclear
                                                                            : TargetChoice::adapt;
    }
    bool has_head = false, has_rival = false, has_student = false;
    for (const size_t trained : trained_) {
      // Behind a trained layer it may be the rest of the model, or a judge of the model's results.
      if (leads_to(trained, layer)) return TargetChoice::unclear;
      has_head |= leads_to(layer, trained);
      has_rival |= is_beside(trained);
      has_student |= is_beside(trained) && !sources_[trained].layers.meets(frozen_);
    }
    if (has_student || (has_rival && !has_head)) return TargetChoice::keep;
    return has_head && !has_rival ? TargetChoice::adapt : TargetChoice::unclear;
  }

 private:
  bool leads_to(size_t from, size_t to) const { return sources_[to].layers.has(from); }

  std::vector<bool> is_frozen_;
  std::vector<size_t> towers_;
  std::vector<Sources> sources_;
  /// The default targets, and which of them are trained and frozen.
  std::vector<size_t> defaults_, trained_;
  Bits frozen_;
};

}  // namespace

std::vector<Layer> choose_targets(const onnx::Model& model, std::vector<Layer> layers,
                                  const std::vector<std::string>& targets) {
  layers = with_parts_apart(std::move(layers), targets);
  const FrozenLayerAnalysis analysis(model, layers);
  std::set<size_t> chosen;
  const auto choose = [&](const auto& is_wanted) {
    std::set<size_t> wanted, kept_frozen;
    std::vector<std::string> unclear;
    std::set<size_t> towers;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (!is_wanted(layers[i])) continue;
      const TargetChoice choice = analysis.choice_for(i);
      (choice == TargetChoice::keep ? kept_frozen : wanted).insert(i);
      if (choice == TargetChoice::unclear) unclear.push_back(layers[i].path);
      if (choice != TargetChoice::keep && is_default(layers[i]))
        towers.insert(analysis.tower_of(i));
    }
    require<InputError>(
        unclear.empty() || (!targets.empty() && towers.size() <= 1),
        "the module has frozen the layers {}, and the graph does not show whether they are a base, "
        "which LoRA adapts, or a teacher or reference, which it must not\n  hint: name the layers "
        "to "
        "adapt in targets or --lora-target, with a separate glob for each branch of the model.",
        quoted_list(unclear));
    if (wanted.empty()) wanted = kept_frozen;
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
  // As in PEFT, a language model's head is left out, so that its logits need never exist whole.
  const bool follows_peft = model.folder || model.producer_name == "onnxruntime-genai";
  // Whisper in transformers cannot run with PEFT's wrappers around its convolutions.
  const bool has_decoder = std::ranges::any_of(model.graph.nodes, is_file_node);
  const auto by_default = [&](const Layer& layer) {
    return is_default(layer) && !(follows_peft && layer.path == "lm_head") &&
           !(has_decoder && layer.shape.size() > 2);
  };
  require<InputError>(
      !targets.empty() || choose(by_default),
      "LoRA finds no weight of a product or a convolution to adapt; the model's layers are {}\n  "
      "hint: ops whose results are 8-bit integers, and convolutions of integers, get no adapters; "
      "start from the model in floats.",
      quoted_list(paths));
  std::vector<Layer> adapted;
  adapted.reserve(chosen.size());
  for (const size_t i : chosen) adapted.push_back(std::move(layers[i]));
  return adapted;
}

}  // namespace taut
