#include "formats/onnx.hpp"

#include "base/errors.hpp"

namespace taut::onnx {

const Tensor& Initializer::tensor() const {
  if (const auto* foreign = std::get_if<ForeignTensor>(&content)) {
    fail<UnsupportedError>("{} has the element type {}, which Taut does not support",
                           name.empty() ? "the tensor" : fmt::format("tensor \"{}\"", name),
                           name_of_code(foreign->type_code));
  }
  return std::get<Tensor>(content);
}

const Attribute* Node::find_attribute(std::string_view attribute) const {
  for (const Attribute& candidate : attributes) {
    if (candidate.name == attribute) return &candidate;
  }
  return nullptr;
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::optional<int64_t> opset_version(const std::vector<Opset>& opsets, std::string_view domain) {
  for (const Opset& opset : opsets) {
    if (opset.domain == domain || (is_default_domain(opset.domain) && is_default_domain(domain))) {
      return opset.version;
    }
  }
  return std::nullopt;
}

Node constant_node(const std::string& output, const Tensor& value) {
  return {.op_type = "Constant",
          .outputs = {output},
          .attributes = {{"value", Initializer{"", value}}}};
}

void add_initializer(Model& model, const std::string& name, const Tensor& value) {
  model.graph.initializers.push_back({name, value});
  if (model.ir_version >= 4) return;
  const std::vector<Dim> shape(value.shape().begin(), value.shape().end());
  model.graph.inputs.push_back(value_info({name, value.dtype(), shape}));
}

}  // namespace taut::onnx
