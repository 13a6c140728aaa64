#include "formats/folders/model_files.hpp"

#include <algorithm>

#include "base/paths.hpp"
#include "formats/folders/llama.hpp"
#include "formats/folders/model_folder.hpp"
#include "formats/json_file.hpp"

namespace taut {
namespace {

std::vector<std::string> list_onnx_files(const std::string& folder) {
  std::vector<std::string> names;
  for (const char* place : {"", "onnx/"}) {
    for (const std::string& path : paths_beside(folder + place)) {
      const std::string name = path.substr(folder.size());
      // macOS leaves a hidden "._NAME" beside each file that it copies.
      if (is_onnx_file_name(name) && !file_name_of(name).starts_with('.') &&
          !name.ends_with(".checkpoint.onnx"))
        names.push_back(name);
    }
  }
  std::ranges::sort(names);
  return names;
}

/// transformers.js has these two names for what its files spell in another way.
std::string ending_of(const std::string& variant) {
  if (variant.empty() || variant == "fp32") return ".onnx";
  return fmt::format("_{}.onnx", variant == "q8" ? "quantized" : variant);
}

[[noreturn]] void refuse_folder_without_onnx(const std::string& folder) {
  require(!exists(folder + "adapter_config.json"),
          "\"{}\" holds adapters, but no model\n  hint: open the model that they were trained on, "
          "and give this folder as adapters= or --load-adapters.",
          folder);
  constexpr const char* hint = "export the model to ONNX, as with `optimum-cli export onnx`.";
  if (exists(folder + "config.json") &&
      (exists(folder + safetensors_file) || exists(folder + safetensors_index))) {
    JsonFile::open(folder + "config.json")
        .refuse(
            "model_type",
            fmt::format("only llama, mistral, qwen2 and qwen3 open from safetensors; {}", hint));
  }
  fail("\"{}\" is a folder with no ONNX file, and no \"{}\" beside a \"config.json\"\n  hint: {}",
       folder, safetensors_file, hint);
}

}  // namespace

std::vector<std::string> choose_model_files(const std::string& folder, const std::string& variant) {
  if (variant.empty() && holds_llama(folder)) return {safetensors_file};
  const std::vector<std::string> files = list_onnx_files(folder);
  const auto find = [&](const std::string& name) {
    const auto found = std::ranges::find(files, name, file_name_of);
    return found == files.end() ? "" : *found;
  };
  const std::string ending = ending_of(variant);
  std::string found = find("model" + ending);
  if (variant.empty() && exists(folder + "genai_config.json")) {
    const JsonFile config = JsonFile::open(folder + "genai_config.json");
    const auto named = config.section("model").section("decoder").get<std::string>("filename", "");
    if (!find(named).empty()) found = find(named);
  }
  if (!found.empty()) return {found};
  std::vector<std::string> parts;
  for (const char* stem : {"encoder_model", "decoder_model", "decoder_model_merged"}) {
    if (!find(stem + ending).empty()) parts.push_back(find(stem + ending));
  }
  const bool has_encoder = !find("encoder_model" + ending).empty();
  if (!has_encoder && !parts.empty()) return {parts.back()};
  if (parts.size() > 1) {
    found = find("decoder_with_past_model" + ending);
    if (!found.empty()) parts.push_back(found);
    return parts;
  }
  if (variant.empty() && files.size() == 1) return {files.front()};
  if (variant.empty() && files.empty()) refuse_folder_without_onnx(folder);
  require<InputError>(!files.empty(), "a variant chooses among ONNX files, but \"{}\" has none",
                      folder);
  fail<InputError>(
      "\"{}\" has no \"model{}\", but {}\n  hint: open one file by its path, or choose "
      "\"model_NAME.onnx\" as the variant NAME.",
      folder, ending, quoted_list(files));
}

bool is_onnx_file_name(const std::string& name) {
  const std::string leaf = file_name_of(name);
  return name.ends_with(".onnx") && name.find('\0') == name.npos &&
         (name == leaf || name == "onnx/" + leaf);
}

}  // namespace taut
