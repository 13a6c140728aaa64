#include "data/texts/model_tokenizer.hpp"

#include <cstdlib>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/elements.hpp"
#include "base/errors.hpp"
#include "formats/folders/model_folder.hpp"

namespace taut {
namespace {

const Tensors& files_of(const onnx::Model& model) {
  require<InputError>(model.folder && model.folder->files.contains("tokenizer.json"),
                      "texts need a tokenizer, but the model has none\n  hint: open the model as a "
                      "folder that also holds its tokenizer.json.");
  return model.folder->files;
}

}  // namespace

Tokenizer open_tokenizer(const onnx::Model& model) {
  const Tensors& files = files_of(model);
  // A tokenizer reads files by their names, and the model's own may have changed or gone.
  std::string folder = File::temporary_folder() + "/taut-XXXXXX";
  if (!::mkdtemp(folder.data())) fail_on_file("create", folder);
  const std::shared_ptr<void> remove(nullptr, [&](void*) {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  });
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                           "chat_template.jinja", "config.json"}) {
    if (!files.contains(name)) continue;
    AtomicFile copy(folder + '/' + name);
    read_in_pieces(bytes_of(files.at(name)),
                   [&](std::string_view piece, int64_t /*offset*/) { copy.append(piece); });
    copy.commit();
  }
  try {
    return Tokenizer(folder);
  } catch (Error& error) {
    add_context(error, fmt::format("cannot use a copy of the tokenizer of \"{}\"", model.path));
    throw;
  }
}

int64_t tokenizer_bytes(const onnx::Model& model) {
  constexpr int64_t bytes_per_file_byte = 6;
  return bytes_per_file_byte * files_of(model).at("tokenizer.json").byte_size();
}

}  // namespace taut
