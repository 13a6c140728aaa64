#include "formats/onnx_encode.hpp"

#include "base/elements.hpp"
#include "base/types.hpp"
#include "formats/onnx_schema.hpp"

namespace taut::onnx {
namespace {

using protobuf::Message;
using protobuf::Rope;

// Smaller tensors stay inside: other tools' shape inference reads them there and nowhere else.
constexpr int64_t min_external_bytes = 1024;
// ONNX advises whole pages, so that a reader can map each tensor.
constexpr int64_t external_alignment = 4096;

// The field that holds each kind of attribute value.
constexpr uint32_t field_for(float) { return AttributeField::f; }
constexpr uint32_t field_for(int64_t) { return AttributeField::i; }
constexpr uint32_t field_for(const std::string&) { return AttributeField::s; }
constexpr uint32_t field_for(const Initializer&) { return AttributeField::t; }
constexpr uint32_t field_for(const Graph&) { return AttributeField::g; }
constexpr uint32_t field_for(const std::vector<float>&) { return AttributeField::floats; }
constexpr uint32_t field_for(const std::vector<int64_t>&) { return AttributeField::ints; }
constexpr uint32_t field_for(const std::vector<std::string>&) { return AttributeField::strings; }
constexpr uint32_t field_for(const std::vector<Initializer>&) { return AttributeField::tensors; }
constexpr uint32_t field_for(const std::vector<Graph>&) { return AttributeField::graphs; }

void add_unless_empty(Message& message, uint32_t number, const std::string& value) {
  if (!value.empty()) message.add(number, value);
}

class Encoder {
 public:
  explicit Encoder(ExternalData* external) : external_(external) {}

  Message encode(const Model& model) {
    Message message;
    add(message, ModelField::ir_version, model.ir_version);
    message.copy(model.unknown);
    add_unless_empty(message, ModelField::producer_name, model.producer_name);
    add_unless_empty(message, ModelField::producer_version, model.producer_version);
    add(message, ModelField::opset_import, model.opsets);
    add(message, ModelField::metadata_props, model.metadata);
    add(message, ModelField::functions, model.functions);
    // The graph comes last, so that a truncated copy lacks it and cannot pass for whole.
    add(message, ModelField::graph, model.graph);
    return message;
  }

 private:
  /// Adds a number, a string, a struct, or a list of any of these.
  template <class T>
  void add(Message& message, uint32_t number, const T& value) {
    if constexpr (requires { message.add(number, value); }) {
      message.add(number, value);
    } else if constexpr (requires { value.begin(); }) {
      for (const auto& element : value) add(message, number, element);
    } else {
      message.add(number, encode(value));
    }
  }

  Message encode(const Opset& opset) {
    Message message(opset.unknown);
    add_unless_empty(message, OpsetField::domain, opset.domain);
    add(message, OpsetField::version, opset.version);
    return message;
  }

  Message encode(const Property& property) {
    Message message;
    add(message, PropertyField::key, property.key);
    add(message, PropertyField::value, property.value);
    return message;
  }

  static Message encode(const ValueInfo& value) {
    Message message(value.unknown);
    add_unless_empty(message, ValueInfoField::name, value.name);
    add_unless_empty(message, ValueInfoField::type, value.type);
    return message;
  }

  Message encode(const Function& function) {
    Message message(function.unknown);
    add_unless_empty(message, FunctionField::name, function.name);
    add_unless_empty(message, FunctionField::domain, function.domain);
    add_unless_empty(message, FunctionField::overload, function.overload);
    add(message, FunctionField::input, function.inputs);
    add(message, FunctionField::output, function.outputs);
    add(message, FunctionField::attribute, function.attribute_names);
    add(message, FunctionField::attribute_proto, function.attribute_defaults);
    add(message, FunctionField::node, function.nodes);
    add(message, FunctionField::opset_import, function.opsets);
    return message;
  }

  Message encode(const Graph& graph) {
    Message message(graph.unknown);
    add_unless_empty(message, GraphField::name, graph.name);
    add(message, GraphField::node, graph.nodes);
    add(message, GraphField::initializer, graph.initializers);
    add(message, GraphField::input, graph.inputs);
    add(message, GraphField::output, graph.outputs);
    add(message, GraphField::value_info, graph.value_infos);
    return message;
  }

  Message encode(const Node& node) {
    Message message(node.unknown);
    add_unless_empty(message, NodeField::name, node.name);
    add_unless_empty(message, NodeField::op_type, node.op_type);
    add_unless_empty(message, NodeField::domain, node.domain);
    add_unless_empty(message, NodeField::overload, node.overload);
    add(message, NodeField::input, node.inputs);
    add(message, NodeField::output, node.outputs);
    add(message, NodeField::attribute, node.attributes);
    return message;
  }

  Message encode(const Attribute& attribute) {
    Message message(attribute.unknown);
    add_unless_empty(message, AttributeField::name, attribute.name);
    const int64_t type_code =
        std::visit([&](const auto& value) { return add_value(message, value); }, attribute.value);
    if (type_code != 0) add(message, AttributeField::type, type_code);
    return message;
  }

  // These overloads return the attribute's type code.
  static int64_t add_value(Message&, const Attribute::Other& other) { return other.type_code; }

  static int64_t add_value(Message& message, const Attribute::Reference& reference) {
    message.add(AttributeField::ref_attr_name, reference.name);
    return reference.type_code;
  }

  template <class T>
  int64_t add_value(Message& message, const T& value) {
    add(message, field_for(value), value);
    return AttributeField::type_held_by(field_for(value));
  }

  Message encode(const Initializer& initializer) {
    Message message(initializer.unknown);
    add_unless_empty(message, TensorField::name, initializer.name);
    if (const auto* tensor = std::get_if<Tensor>(&initializer.content)) {
      add(message, TensorField::dims, tensor->shape());
      add(message, TensorField::data_type, int64_t{code_of(tensor->dtype())});
      add_data(message, bytes_of(*tensor));
    } else {
      const auto& foreign = std::get<ForeignTensor>(initializer.content);
      add(message, TensorField::dims, foreign.shape);
      add(message, TensorField::data_type, int64_t{foreign.type_code});
      message.borrow(foreign.typed_data);
      if (foreign.raw_data) add_data(message, bytes_of(*foreign.raw_data));
    }
    return message;
  }

  void add_data(Message& message, std::string_view bytes) {
    Rope data;
    data.borrow(bytes);
    if (!external_ || data.size() < min_external_bytes) {
      return add(message, TensorField::raw_data, data);
    }

    Rope& file = external_->bytes;
    const int64_t offset = round_up(file.size(), external_alignment);
    file.copy(std::string(offset - file.size(), '\0'));
    file.append(data);
    add(message, TensorField::data_location, TensorField::external);
    add(message, TensorField::external_data,
        std::vector<Property>{{"location", external_->location},
                              {"offset", std::to_string(offset)},
                              {"length", std::to_string(data.size())}});
  }

  ExternalData* external_;
};

}  // namespace

Rope encode_model(const Model& model, ExternalData* external) {
  return Encoder(external).encode(model);
}

}  // namespace taut::onnx
