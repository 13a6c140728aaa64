#include "taut/model.hpp"

#include <set>

#include "base/types.hpp"
#include "formats/folders/encoder_decoder.hpp"
#include "formats/folders/model_folder.hpp"
#include "formats/manifest.hpp"

namespace taut {
namespace {

onnx::Model as_stored(onnx::Model model) {
  if (model.folder) read_manifest(model) ? pack_folder(model) : remove_file_nodes(model);
  return model;
}

}  // namespace

std::string describe_type(const TensorInfo& info) {
  if (!info.shape) return fmt::format("{}[...]", info.dtype);
  std::string axes;
  for (const Dim& dim : *info.shape) {
    if (!axes.empty()) axes += ',';
    const auto* name = std::get_if<std::string>(&dim);
    axes += !name ? std::to_string(std::get<int64_t>(dim)) : name->empty() ? "?" : *name;
  }
  return fmt::format("{}[{}]", info.dtype, axes);
}

Model::Model(const std::string& path) : Model(path, "") {}

Model::Model(const std::string& path, const std::string& variant)
    : Model(ModelAccess::wrap(open_model(path, variant))) {}

Model Model::from_bytes(std::string bytes) {
  onnx::Model model = onnx::parse_model(std::move(bytes));
  unpack_folder(model);
  return ModelAccess::wrap(std::move(model));
}

std::vector<TensorInfo> onnx::fed_inputs(const Model& model) {
  std::set<std::string_view> initialized;
  for (const Initializer& tensor : model.graph.initializers) initialized.insert(tensor.name);
  std::vector<TensorInfo> inputs;
  for (const ValueInfo& input : model.graph.inputs) {
    if (!initialized.contains(input.name)) inputs.push_back(tensor_info(input));
  }
  return inputs;
}

std::vector<TensorInfo> Model::inputs() const { return onnx::fed_inputs(*proto_); }

std::vector<TensorInfo> Model::outputs() const {
  std::vector<TensorInfo> outputs;
  for (const onnx::ValueInfo& output : proto_->graph.outputs) {
    outputs.push_back(onnx::tensor_info(output));
  }
  return outputs;
}

void Model::save(const std::string& path) const { onnx::write_model(as_stored(*proto_), path); }

std::string Model::to_bytes() const { return onnx::serialize_model(as_stored(*proto_)); }

}  // namespace taut
