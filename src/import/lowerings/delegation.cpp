#include "import/lowerings/delegation.hpp"

#include <algorithm>

namespace taut {

Values lower_as(const OnnxNode& node, std::string_view op, Values inputs, OnnxAttributes attributes,
                int64_t opset) {
  const Lowering* lowering = find_lowering(op, opset);
  require<UnsupportedError>(lowering != nullptr, "{} is not supported", op);
  const onnx::Node standard = {.name = node.proto().name,
                               .op_type = std::string(op),
                               .outputs = node.proto().outputs,
                               .attributes = std::move(attributes)};
  return lowering->apply_to(standard, std::move(inputs), node.scope(), opset);
}

OnnxAttributes attributes_except(const OnnxNode& node,
                                 std::initializer_list<std::string_view> own) {
  OnnxAttributes others;
  for (const onnx::Attribute& attribute : node.proto().attributes) {
    if (std::ranges::count(own, attribute.name) > 0) continue;
    node.ignore(attribute.name);
    others.push_back(attribute);
  }
  return others;
}

void require_off(const OnnxNode& node, std::string_view attribute) {
  const int64_t value = node.attribute(attribute, 0);
  require<UnsupportedError>(value == 0, "{}={} is not supported", attribute, value);
}

void require_absent(const OnnxNode& node, size_t index, std::string_view name) {
  require<UnsupportedError>(!node.optional_input(index), "input {}, {}, is not supported", index,
                            name);
}

}  // namespace taut
