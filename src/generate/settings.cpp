#include "generate/settings.hpp"

#include <cmath>

#include "formats/folders/settings_file.hpp"

namespace taut {

GenerationSettings::GenerationSettings(const onnx::Model& model) {
  const JsonFile genai = settings_file(model, "genai_config.json");
  // Of these, the first that has a key decides.
  const std::vector<JsonFile> files = {settings_file(model, "generation_config.json"),
                                       genai.section("search"), genai.section("model"),
                                       settings_file(model, "config.json")};
  const auto file_with = [&](const std::string& key) -> const JsonFile& {
    const auto found = std::ranges::find_if(files, [&](const JsonFile& x) { return x.has(key); });
    return found == files.end() ? files[0] : *found;
  };
  const auto get = [&]<class T>(const std::string& key, T otherwise) {
    return file_with(key).get<T>(key, otherwise);
  };
  draws_ = get("do_sample", false);
  usual_ = {get("temperature", 1.0), get("top_k", int64_t{0}), get("top_p", 1.0),
            get("repetition_penalty", 1.0)};
  if (const JsonFile& file = file_with("eos_token_id"); file.has("eos_token_id")) {
    stop_tokens = file.values()["eos_token_id"].is_array()
                      ? file.get<std::set<int64_t>>("eos_token_id")
                      : std::set{file.get<int64_t>("eos_token_id")};
  }
  for (const char* key : {"decoder_start_token_id", "forced_bos_token_id"}) {
    if (!file_with(key).has(key)) break;
    first_tokens.push_back(get(key, int64_t{0}));
  }
  // T5 names a number of positions too, but has only relative ones.
  for (const char* key : {"context_length", "max_position_embeddings", "n_positions"}) {
    if (file_with(key).has(key) &&
        !file_with("relative_attention_num_buckets").has("relative_attention_num_buckets"))
      context = std::min(context, file_with(key).size(key));
  }
  for (const auto& [key, most] :
       {std::pair("num_beams", 1.0), std::pair("no_repeat_ngram_size", 0.0),
        std::pair("min_length", 0.0), std::pair("min_new_tokens", 0.0), std::pair("min_p", 0.0)}) {
    if (get(key, most) > most) ignored.emplace_back(key);
  }
  for (const char* key : {"bad_words_ids", "suppress_tokens", "begin_suppress_tokens"}) {
    if (file_with(key).has(key) && !file_with(key).values()[key].empty()) ignored.emplace_back(key);
  }
}

Sampling GenerationSettings::sampling_for(const GenerationOptions& options) const {
  // Whoever narrows the choice of tokens means them to be drawn.
  const bool draws = draws_ || options.top_k || options.top_p;
  const Sampling own = {options.temperature.value_or(draws ? usual_.temperature : 0),
                        options.top_k.value_or(usual_.top_k), options.top_p.value_or(usual_.top_p),
                        options.repetition_penalty.value_or(usual_.repetition_penalty)};
  require<InputError>(own.temperature >= 0 && std::isfinite(own.temperature),
                      "temperature must be finite and at least 0, but is {}", own.temperature);
  require<InputError>(0 < own.top_p && own.top_p <= 1,
                      "top_p must be above 0 and at most 1, but is {}", own.top_p);
  require<InputError>(own.repetition_penalty > 0 && std::isfinite(own.repetition_penalty),
                      "repetition_penalty must be finite and above 0, but is {}",
                      own.repetition_penalty);
  return own;
}

}  // namespace taut
