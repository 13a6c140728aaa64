#include "formats/array_files.hpp"

#include "base/errors.hpp"
#include "formats/file_kind.hpp"
#include "formats/npy.hpp"
#include "formats/npz.hpp"
#include "formats/safetensors.hpp"
#include "taut/data.hpp"

namespace taut {

ArrayFile open_array_file(const std::string& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const FileKind kind = kind_of(file->head(file_kind_bytes));
  try {
    switch (kind) {
      case FileKind::npy: return {open_npy(file)};
      case FileKind::zip: return open_npz(file);
      case FileKind::safetensors: return open_safetensors(file);
      default: fail<InputError>("{}", why_not_arrays(kind));
    }
  } catch (Error& error) {
    add_context(error, fmt::format("cannot read arrays from \"{}\"", path));
    throw;
  }
}

Tensors load_tensors(const std::string& path) {
  Tensors tensors;
  for (const auto& [name, array] : open_arrays(path)) tensors.emplace(name, array->load());
  return tensors;
}

void save_tensors(const std::string& path, const Tensors& tensors) {
  write_array_file(path, tensors, {});
}

void write_array_file(const std::string& path, const Tensors& tensors, const Metadata& metadata) {
  if (path.ends_with(".npy")) return write_npy(path, tensors);
  if (path.ends_with(".npz")) return write_npz(path, tensors, metadata);
  if (path.ends_with(".safetensors")) return write_safetensors(path, tensors, metadata);
  fail<InputError>("cannot write \"{}\": its name must end in .npy, .npz or .safetensors", path);
}

}  // namespace taut
