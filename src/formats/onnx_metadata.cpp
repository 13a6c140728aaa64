#include "formats/onnx_metadata.hpp"

#include "formats/onnx_schema.hpp"
#include "formats/protobuf.hpp"

namespace taut::onnx {
namespace {

std::pair<std::string_view, std::string_view> key_and_value(std::string_view message) {
  std::string_view key, value;
  for (const protobuf::Field& field : protobuf::fields_of(message)) {
    if (field.number == PropertyField::key) key = field.bytes();
    if (field.number == PropertyField::value) value = field.bytes();
  }
  return {key, value};
}

std::string_view find_property(std::string_view fields, uint32_t number, std::string_view wanted) {
  for (const protobuf::Field& entry : protobuf::fields_of(fields)) {
    if (entry.number != number) continue;
    const auto [key, value] = key_and_value(entry.bytes());
    if (key == wanted) return value;
  }
  return {};
}

}  // namespace

Property decode_property(std::string_view message) {
  const auto [key, value] = key_and_value(message);
  return {std::string(key), std::string(value)};
}

std::string_view metadata(const Node& node, std::string_view key) {
  return find_property(node.unknown, NodeField::metadata_props, key);
}

std::string_view metadata(const ValueInfo& value, std::string_view key) {
  return find_property(value.unknown, ValueInfoField::metadata_props, key);
}

std::string_view metadata(const Graph& graph, std::string_view key) {
  return find_property(graph.unknown, GraphField::metadata_props, key);
}

void add_metadata(Node& node, const Property& property) {
  protobuf::Message entry, fields(node.unknown);
  entry.add(PropertyField::key, property.key);
  entry.add(PropertyField::value, property.value);
  fields.add(NodeField::metadata_props, entry);
  node.unknown = fields.flatten();
}

}  // namespace taut::onnx
