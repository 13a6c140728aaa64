#include "formats/folders/model_folder.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/atomic_file.hpp"
#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/paths.hpp"
#include "formats/data_record.hpp"
#include "formats/folders/encoder_decoder.hpp"
#include "formats/folders/llama.hpp"
#include "formats/folders/model_files.hpp"
#include "formats/limits.hpp"
#include "formats/safetensors.hpp"

namespace taut {
namespace {

/// Only these files go with a model, since its folder may also hold the user's data.
constexpr std::array companions = {"1_Pooling/config.json",
                                   "LICENSE",
                                   "LICENSE.md",
                                   "LICENSE.txt",
                                   "NOTICE",
                                   "added_tokens.json",
                                   "bpe.codes",
                                   "chat_template.jinja",
                                   "chat_template.json",
                                   "config.json",
                                   "config_sentence_transformers.json",
                                   "genai_config.json",
                                   "generation_config.json",
                                   "merges.txt",
                                   "modules.json",
                                   "normalizer.json",
                                   "ort_config.json",
                                   "preprocessor_config.json",
                                   "processor_config.json",
                                   "quantize_config.json",
                                   "sentence_bert_config.json",
                                   "sentencepiece.bpe.model",
                                   "source.spm",
                                   "special_tokens_map.json",
                                   "spiece.model",
                                   "spm.model",
                                   "target.spm",
                                   "target_vocab.json",
                                   "tekken.json",
                                   "tokenizer.json",
                                   "tokenizer.model",
                                   "tokenizer_config.json",
                                   "vocab.json",
                                   "vocab.txt"};

/// An initializer with this prefix holds a file. The one with no more to its name holds the path of
/// the model's own file.
constexpr std::string_view packed_prefix = "Folder___";

Tensors map_companions(const std::string& folder) {
  Tensors files;
  for (const char* name : companions) {
    if (!exists(folder + name)) continue;
    const auto file = std::make_shared<const MappedFile>(folder + name);
    files[name] =
        Tensor::borrow(DType::u8, {std::ssize(file->bytes())}, file->bytes().data(), file);
  }
  return files;
}

onnx::Model open_folder(const std::string& folder, const std::string& variant) {
  const std::vector<std::string> files = choose_model_files(folder, variant);
  const std::string file = files.size() == 1 ? files[0] : ModelFolder().model_file;
  onnx::Model model = files.size() > 1           ? join_files(folder, files)
                      : file == safetensors_file ? read_llama(folder)
                                                 : onnx::read_model(folder + file);
  unpack_folder(model);
  model.folder = std::make_shared<const ModelFolder>(ModelFolder{file, map_companions(folder)});
  if (exists(folder + data_record_file))
    set_data_record(model, File::open(folder + data_record_file).head(max_settings_bytes + 1));
  return model;
}

/// Whether it has the form "organisation/name", and is no path on this machine.
bool is_hub_name(const std::string& path) {
  return std::ranges::count(path, '/') == 1 && !path.ends_with(".onnx") && !path.ends_with('/') &&
         std::isalnum(static_cast<unsigned char>(path[0])) != 0 && !exists(beside(path, ""));
}

void write_file(const std::string& path, std::string_view bytes) {
  make_folder(beside(path, ""));
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

}  // namespace

onnx::Model open_model(const std::string& path, const std::string& variant) {
  if (is_folder(path)) return open_folder(path.ends_with('/') ? path : path + '/', variant);
  require<Error>(
      !is_hub_name(path),
      "cannot open \"{}\": No such file or directory\n  hint: Taut downloads nothing. If "
      "that names a model on Hugging Face's hub, fetch it with `hf download NAME "
      "--local-dir FOLDER`, and open the folder.",
      path);
  require<InputError>(variant.empty() || !exists(path),
                      "a variant chooses among the files of a folder, but \"{}\" is a file", path);
  onnx::Model model = onnx::read_model(path);
  unpack_folder(model);
  return model;
}

void write_folder(const onnx::Model& model, const std::string& folder) {
  const ModelFolder layout = model.folder ? *model.folder : ModelFolder();
  const bool is_onnx = layout.model_file != safetensors_file;
  require<InputError>(!is_onnx || model.path.starts_with(folder) || !holds_llama(folder),
                      "\"{}\" holds a model in safetensors, which would be opened in place of the "
                      "new ONNX file\n  hint: choose another folder.",
                      folder);
  std::map<std::string, onnx::Model> parts = split_files(model);
  require<InputError>(parts.empty() || !exists(folder + layout.model_file),
                      "\"{}\" holds a \"{}\", which would be opened in place of the new files\n"
                      "  hint: choose another folder.",
                      folder, layout.model_file);
  if (is_onnx && parts.empty()) remove_file_nodes(parts[layout.model_file] = model);
  make_folder(folder);
  for (const auto& [name, part] : parts) {
    make_folder(beside(folder + name, ""));
    onnx::write_model(part, folder + name);
  }
  if (!is_onnx) {
    Tensors weights;
    for (const onnx::Initializer& each : model.graph.initializers)
      weights[each.name] = each.tensor();
    write_safetensors(folder + safetensors_file, weights, {{"format", "pt"}});
  }
  for (const auto& [name, bytes] : layout.files) {
    const bool is_config = !is_onnx && name == "config.json";
    const std::string config = is_config ? config_for(model, bytes_of(bytes)) : "";
    write_file(folder + name, is_config ? std::string_view(config) : bytes_of(bytes));
  }
  // The record of a model that the folder held before would give this one the wrong classes.
  const std::string record = data_record_of(model), record_path = folder + data_record_file;
  record.empty() ? void(std::remove(record_path.c_str())) : write_file(record_path, record);
}

void note_changed_graph(onnx::Model& model) {
  if (!model.folder) return;
  ModelFolder folder = *model.folder;
  if (folder.model_file == safetensors_file) folder.model_file = ModelFolder().model_file;
  folder.files.erase("genai_config.json");
  model.folder = std::make_shared<const ModelFolder>(std::move(folder));
}

void pack_folder(onnx::Model& model) {
  if (!model.folder) return;
  const std::string prefix(packed_prefix), &file = model.folder->model_file;
  onnx::add_initializer(model, prefix,
                        Tensor({std::ssize(file)}, std::vector<uint8_t>(file.begin(), file.end())));
  for (const auto& [name, bytes] : model.folder->files)
    onnx::add_initializer(model, prefix + name, bytes);
}

void unpack_folder(onnx::Model& model) {
  const auto is_packed = [](const auto& each) { return each.name.starts_with(packed_prefix); };
  if (std::ranges::none_of(model.graph.initializers, is_packed)) return;
  ModelFolder folder;
  for (const onnx::Initializer& each : model.graph.initializers) {
    if (!is_packed(each)) continue;
    const std::string name = each.name.substr(packed_prefix.size());
    if (name.empty()) folder.model_file = bytes_of(each.tensor()).substr(0, 256);
    if (std::ranges::count(companions, name) > 0) folder.files[name] = each.tensor();
  }
  require(folder.model_file == safetensors_file || is_onnx_file_name(folder.model_file),
          "the checkpoint's record of its folder is damaged");
  std::erase_if(model.graph.initializers, is_packed);
  std::erase_if(model.graph.inputs, is_packed);
  model.folder = std::make_shared<const ModelFolder>(std::move(folder));
}

}  // namespace taut
