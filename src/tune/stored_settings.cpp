#include "tune/stored_settings.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/paths.hpp"
#include "formats/array_files.hpp"
#include "formats/peft.hpp"
#include "tune/layers.hpp"

namespace taut {
namespace {

using Names = std::vector<std::string>;

Tuning settings_in(const Metadata& metadata) {
  return metadata.contains(settings_key) ? settings_from_json(metadata.at(settings_key)) : Tuning();
}

/// Adapters of a lower rank or with another factor fit into these when they are loaded.
LoRA lora_for(const PeftFolder& peft, const Tunable& tunable, const std::string& folder) {
  Names paths;
  for (const Layer& layer : find_layers(tunable)) {
    paths.push_back(layer.path);
    for (const Layer& part : parts_of(layer)) paths.push_back(part.path);
  }
  LoRA lora = {.rank = 1, .dropout = peft.dropout};
  for (const auto& [module, adapter] : peft.adapters) {
    lora.rank = std::max(lora.rank, adapter.a->shape()[0]);
    require<InputError>(!lora.targets.emplace_back(match_peft_name(module, paths)).empty(),
                        "\"{}\" adapts \"{}\", but the model's layers are {}", folder, module,
                        quoted_list(paths));
  }
  lora.alpha = peft.scale * static_cast<double>(lora.rank);
  return lora;
}

}  // namespace

Names take_stored_settings(const Tunable& tunable, const Tuning& record, TuningRequest& request) {
  const std::string& path = *request.adapters;
  const bool needs_lora = !request.lora && !record.lora;
  Names weights, trained;
  for (const InitializerInfo& info : tunable.initializers) {
    if (info.role != InitializerInfo::Role::statistic) weights.push_back(info.name);
  }
  Tuning stored;
  if (is_folder(path)) {
    const PeftFolder peft = read_peft(path);
    stored = settings_in(peft.metadata);
    const LoRA::Storage frozen = stored.lora.value_or(LoRA()).frozen;
    if (needs_lora) stored.lora.emplace(lora_for(peft, tunable, path)).frozen = frozen;
    for (const auto& entry : peft.trained) trained.push_back(match_peft_name(entry.first, weights));
  } else {
    const ArrayFile file = open_array_file(path);
    require<InputError>(
        file.arrays.empty() || !file.arrays.begin()->first.starts_with("base_model.model."),
        "\"{}\" is PEFT's file, whose settings lie beside it\n  hint: name its folder instead.",
        path);
    stored = settings_in(file.metadata);
    for (const std::string& name : weights) {
      if (stored.lora && file.arrays.contains(name)) trained.push_back(name);
    }
  }
  if (!request.head && !record.lora) request.head = stored.head;
  if (!needs_lora) return trained;
  require<InputError>(stored.lora.has_value(),
                      "\"{}\" does not state the settings of its adapters\n  hint: load it into a "
                      "trainer with the rank, alpha and targets that it was made with, and save it "
                      "again.",
                      path);
  request.lora = stored.lora;
  if (request.is_for_training) return trained;
  // Adapters are merged into the model as it is, however their training held its weights.
  request.lora->frozen = LoRA::Storage::f32;
  request.lora->dropout = 0;
  return trained;
}

std::string match_peft_name(const std::string& stored, const Names& names) {
  if (std::ranges::count(names, stored) > 0) return stored;
  std::string shorter;
  Names longer;
  for (const std::string& name : names) {
    if (stored.ends_with('.' + name) && name.size() > shorter.size()) shorter = name;
    if (name.ends_with('.' + stored)) longer.push_back(name);
  }
  return longer.size() == 1 ? longer[0] : shorter;
}

}  // namespace taut
