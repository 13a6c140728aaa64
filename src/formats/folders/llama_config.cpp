#include "formats/folders/llama_config.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace taut {
namespace {

std::string type_of(const JsonFile& file) { return file.get<std::string>("model_type", ""); }

void refuse_other_models(const JsonFile& file) {
  const auto activation = file.get<std::string>("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") file.refuse("hidden_act");
  if (file.get<double>("attention_dropout", 0) != 0) file.refuse("attention_dropout");
  if (!file.get<bool>("is_causal", true)) file.refuse("is_causal");
  if (file.has("quantization_config")) {
    file.refuse("quantization_config",
                "open the model before quantisation, and give LoRA frozen=\"int4\".");
  }
  if (file.section("auto_map").has("AutoModelForCausalLM")) file.refuse("auto_map");
  using Names = std::vector<std::string>;
  for (const std::string& name : file.get<Names>("architectures", Names())) {
    if (!name.ends_with("ForCausalLM")) file.refuse("architectures");
  }
}

/// Llama 3.1 slows the long waves down, keeps the short ones, and blends those between.
double llama3_factor(const JsonFile& rope, double frequency) {
  const double low = rope.positive("low_freq_factor"), high = rope.positive("high_freq_factor");
  const double turns =
      rope.positive("original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
  const double kept = turns < low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
  return kept + (1 - kept) / rope.positive("factor");
}

}  // namespace

bool LlamaConfig::describes_one(const JsonFile& file) {
  const std::string type = type_of(file);
  return type == "llama" || type == "mistral" || type == "qwen2" || type == "qwen3";
}

LlamaConfig::LlamaConfig(const JsonFile& file)
    : words(file.size("vocab_size")),
      width(file.size("hidden_size")),
      inner_width(file.size("intermediate_size")),
      layers(file.size("num_hidden_layers")),
      heads(file.size("num_attention_heads")),
      key_heads(file.size("num_key_value_heads", heads)),
      head_size(file.size("head_dim", type_of(file) == "qwen3" ? 128 : width / heads)),
      epsilon(file.positive("rms_norm_eps", 1e-6)),
      is_tied(file.get<bool>("tie_word_embeddings", false)),
      has_input_bias(type_of(file) == "qwen2" ||
                     (type_of(file) != "mistral" && file.get<bool>("attention_bias", false))),
      has_output_bias(type_of(file) != "qwen2" && has_input_bias),
      has_mlp_bias(type_of(file) == "llama" && file.get<bool>("mlp_bias", false)),
      norms_heads(type_of(file) == "qwen3"),
      padding_index(file.get<int64_t>("pad_token_id", -1)),
      file_(file) {
  refuse_other_models(file);
  if (heads % key_heads != 0) file.refuse("num_key_value_heads");
  if (head_size % 2 != 0) file.refuse("head_dim");
  // As an index in Python, a negative one counts from the end.
  if (file.has("pad_token_id") && padding_index < 0) padding_index += words;
}

int64_t LlamaConfig::window_of(int64_t layer) const {
  const std::string type = type_of(file_);
  const bool is_null = file_.values().contains("sliding_window") && !file_.has("sliding_window");
  if (type == "llama" || is_null) return 0;
  if (type == "mistral") return file_.size("sliding_window", 4096);
  if (!file_.get<bool>("use_sliding_window", false)) return 0;
  bool slides = layer >= file_.get<int64_t>("max_window_layers", 28);
  if (file_.has("layer_types")) {
    const auto kinds = file_.get<std::vector<std::string>>("layer_types");
    slides = std::ssize(kinds) == layers && kinds[layer] == "sliding_attention";
    if (!slides && (std::ssize(kinds) != layers || kinds[layer] != "full_attention"))
      file_.refuse("layer_types");
  }
  return slides ? file_.size("sliding_window", 4096) : 0;
}

std::vector<float> LlamaConfig::frequencies() const {
  const JsonFile rope =
      file_.section(file_.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const std::string key = rope.has("rope_type") ? "rope_type" : "type";
  const auto kind = rope.get<std::string>(key, "default");
  if (kind != "default" && kind != "linear" && kind != "llama3") rope.refuse(key);
  for (const JsonFile* place : {&file_, &rope}) {
    if (place->get<double>("partial_rotary_factor", 1) != 1) place->refuse("partial_rotary_factor");
  }
  const double base = rope.positive("rope_theta", file_.positive("rope_theta", 10'000));
  std::vector<float> all;
  for (int64_t i = 0; i < head_size; i += 2) {
    double frequency = std::pow(base, -static_cast<double>(i) / static_cast<double>(head_size));
    if (kind == "linear") frequency /= rope.positive("factor");
    if (kind == "llama3") frequency *= llama3_factor(rope, frequency);
    all.push_back(static_cast<float>(frequency));
  }
  return all;
}

}  // namespace taut
