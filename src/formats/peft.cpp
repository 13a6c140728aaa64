#include "formats/peft.hpp"

#include <cmath>
#include <regex>
#include <set>

#include "base/paths.hpp"
#include "base/types.hpp"
#include "formats/array_files.hpp"
#include "formats/json_file.hpp"
#include "taut/data.hpp"

namespace taut {
namespace {

constexpr std::string_view key_prefix = "base_model.model.";

std::string ending_of(char matrix, bool is_embedding) {
  return is_embedding ? fmt::format(".lora_embedding_{}", matrix)
                      : fmt::format(".lora_{}.weight", matrix);
}

std::string inside(const std::string& folder, const char* name) {
  return folder + (folder.ends_with('/') ? "" : "/") + name;
}

void refuse_other_methods(const JsonFile& config) {
  if (config.get<std::string>("peft_type") != "LORA") config.refuse("peft_type");
  for (const char* key :
       {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "target_parameters", "arrow_config",
        "layer_replication", "trainable_token_indices", "alora_invocation_tokens"}) {
    if (config.has(key) && config.values()[key] != false && !config.values()[key].empty())
      config.refuse(key);
  }
  const nlohmann::json start = config.values().value("init_lora_weights", nlohmann::json());
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    config.refuse("init_lora_weights",
                  "that method changes the base model too; have PEFT convert it to plain LoRA.");
  }
}

/// A pattern is a regular expression for the last parts of a module's name.
double alpha_for(const std::string& module, const JsonFile& config) try {
  constexpr size_t longest = 1000;
  const JsonFile patterns = config.section("alpha_pattern");
  for (const auto& [pattern, alpha] :
       patterns.values().get_ref<const nlohmann::json::object_t&>()) {
    if (pattern.size() > longest || module.size() > longest) config.refuse("alpha_pattern");
    if (std::regex_match(module, std::regex("(.*\\.)?(" + pattern + ")")))
      return patterns.positive(pattern);
  }
  return config.positive("lora_alpha", 8);
} catch (const std::regex_error&) {
  config.refuse("alpha_pattern");
}

void add_array(PeftFolder& folder, std::string name, std::shared_ptr<const StoredArray> array) {
  if (name.starts_with(key_prefix)) name.erase(0, key_prefix.size());
  for (const bool is_embedding : {false, true}) {
    for (const char matrix : {'A', 'B'}) {
      const std::string ending = ending_of(matrix, is_embedding);
      if (!name.ends_with(ending)) continue;
      PeftAdapter& adapter = folder.adapters[name.substr(0, name.size() - ending.size())];
      (matrix == 'A' ? adapter.a : adapter.b) = std::move(array);
      adapter.is_embedding = is_embedding;
      return;
    }
  }
  constexpr std::string_view wrapper = ".base_layer";
  const bool is_frozen = name.ends_with(".base_layer.weight");
  if (const size_t at = name.find(wrapper); at != name.npos) name.erase(at, wrapper.size());
  (is_frozen ? folder.frozen : folder.trained)[name] = std::move(array);
}

}  // namespace

std::string adapter_file(const std::string& path) {
  return is_folder(path) ? inside(path, "adapter_model.safetensors") : path;
}

PeftFolder read_peft(const std::string& folder) {
  require<InputError>(exists(adapter_file(folder)),
                      "the folder \"{}\" has no \"adapter_model.safetensors\"{}", folder,
                      exists(inside(folder, "adapter_model.bin"))
                          ? "\n  hint: load the adapters in PEFT, and save them again."
                          : "");
  const JsonFile config = JsonFile::open(inside(folder, "adapter_config.json"));
  refuse_other_methods(config);
  const auto divisor = [is_root = config.get<bool>("use_rslora", false)](int64_t rank) {
    return is_root ? std::sqrt(rank) : static_cast<double>(rank);
  };
  const ArrayFile file = open_array_file(adapter_file(folder));
  PeftFolder result = {.scale = config.positive("lora_alpha", 8) / divisor(config.size("r", 8)),
                       .dropout = config.get<double>("lora_dropout", 0),
                       .metadata = file.metadata};
  for (const auto& [name, array] : file.arrays) add_array(result, name, array);
  require<InputError>(!result.adapters.empty(), "\"{}\" holds no adapters", adapter_file(folder));
  // The shapes show each rank, so rank_pattern need not be read.
  for (auto& [module, adapter] : result.adapters) {
    const bool is_pair = adapter.a && adapter.b && adapter.a->shape().size() >= 2 &&
                         adapter.b->shape().size() >= 2 && element_count(adapter.a->shape()) > 0 &&
                         adapter.a->shape()[0] == adapter.b->shape()[1];
    require<InputError>(is_pair, "in \"{}\", the adapter of \"{}\" is no pair of A and B",
                        adapter_file(folder), module);
    adapter.scale = alpha_for(module, config) / divisor(adapter.a->shape()[0]);
  }
  return result;
}

void write_peft(const std::string& folder, const PeftContents& contents) {
  const std::string prefix(key_prefix);
  Tensors tensors;
  std::set<std::string> targets, whole;
  for (const auto& [module, pair] : contents.adapters) {
    tensors[prefix + module + ending_of('A', pair.is_embedding)] = pair.a;
    tensors[prefix + module + ending_of('B', pair.is_embedding)] = pair.b;
    targets.insert(module);
  }
  for (const auto& [name, value] : contents.trained) {
    tensors[prefix + name] = value;
    whole.insert(name.substr(0, name.rfind('.')));
  }
  using Json = nlohmann::json;
  const Json config = {{"peft_type", "LORA"},
                       {"task_type", contents.task.empty() ? Json() : Json(contents.task)},
                       {"base_model_name_or_path", nullptr},
                       {"r", contents.rank},
                       {"lora_alpha", contents.alpha},
                       {"lora_dropout", contents.dropout},
                       {"target_modules", targets},
                       {"modules_to_save", whole.empty() ? Json() : Json(whole)},
                       {"bias", "none"},
                       {"fan_in_fan_out", contents.is_transposed},
                       {"inference_mode", true}};
  Metadata metadata = contents.metadata;
  metadata["format"] = "pt";
  make_folder(folder);
  write_array_file(adapter_file(folder), tensors, metadata);
  save_bytes(inside(folder, "adapter_config.json"), config.dump(2) + "\n");
}

}  // namespace taut
