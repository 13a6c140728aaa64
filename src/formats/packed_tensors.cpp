#include "formats/packed_tensors.hpp"

#include "base/types.hpp"

namespace taut::onnx {

std::optional<Tensor> packed_bytes(const Initializer& initializer) {
  const auto* tensor = std::get_if<ForeignTensor>(&initializer.content);
  const auto format = tensor ? packed_integer(tensor->type_code) : std::nullopt;
  if (!format || !tensor->raw_data) return std::nullopt;
  Shape shape = tensor->shape;
  const int64_t codes = 8 / format->bits;
  if (shape.empty() || shape.back() % codes != 0) return tensor->raw_data;
  shape.back() /= codes;
  const Tensor& bytes = *tensor->raw_data;
  return element_count(shape) == bytes.size() ? bytes.reshaped(shape) : bytes;
}

Tensor stored_values(const Initializer& initializer) {
  const std::optional<Tensor> bytes = packed_bytes(initializer);
  return bytes ? *bytes : initializer.tensor();
}

}  // namespace taut::onnx
