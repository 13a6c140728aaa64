#include <cstdio>
#include <limits>

#include "base/atomic_file.hpp"
#include "base/errors.hpp"
#include "base/paths.hpp"
#include "formats/onnx.hpp"
#include "formats/onnx_encode.hpp"

namespace taut::onnx {
namespace {

using protobuf::Rope;

constexpr int64_t max_message_bytes = std::numeric_limits<int32_t>::max();

/// How the paths of the data files that Taut writes for a model begin.
std::string data_prefix(const std::string& model_path) { return model_path + ".taut-"; }

// Asks the model rather than listing the folder: a model that was renamed still needs its data.
std::vector<std::string> own_data_files(const std::string& model_path) try {
  const Model model = read_model(model_path);
  std::vector<std::string> paths;
  for (const auto& file : model.files) {
    if (file->path().starts_with(data_prefix(model_path))) paths.push_back(file->path());
  }
  return paths;
} catch (const Error&) {
  return {};  // There is no model at that path.
}

void stream(const Rope& bytes, AtomicFile& file) {
  for (const std::string_view piece : bytes.pieces()) file.append(piece);
}

}  // namespace

void write_model(const Model& model, const std::string& path) {
  AtomicFile file(path);
  const std::vector<std::string> replaced_data = own_data_files(path);

  // The name is fresh, so the old model keeps its data until the moment it is replaced.
  const std::string data_path = data_prefix(path) + unique_suffix() + ".data";
  ExternalData external{.location = file_name_of(data_path)};
  Rope message = encode_model(model);
  if (model.has_external_data || message.size() > max_message_bytes) {
    message = encode_model(model, &external);
  }
  require<UnsupportedError>(message.size() <= max_message_bytes,
                            "cannot write \"{}\": even without its weights, the model is over 2 GB",
                            path);

  stream(message, file);
  if (external.bytes.size() > 0) {
    AtomicFile data(data_path);
    stream(external.bytes, data);
    data.commit();
  }
  try {
    file.commit();
  } catch (const Error&) {
    std::remove(data_path.c_str());
    throw;
  }
  for (const std::string& old : replaced_data) std::remove(old.c_str());
}

std::string serialize_model(const Model& model) {
  const Rope message = encode_model(model);
  require<UnsupportedError>(message.size() <= max_message_bytes,
                            "the model takes {} bytes, but one ONNX message cannot pass 2 GB\n"
                            "  hint: save it to a file, which can have external data.",
                            message.size());
  return message.flatten();
}

}  // namespace taut::onnx
