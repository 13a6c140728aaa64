#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/pieces.hpp"
#include "base/private_copy.hpp"
#include "formats/file_kind.hpp"
#include "formats/limits.hpp"
#include "formats/onnx.hpp"
#include "formats/onnx_metadata.hpp"
#include "formats/onnx_schema.hpp"
#include "formats/onnx_tensors.hpp"
#include "formats/protobuf.hpp"

namespace taut::onnx {
namespace {

using protobuf::Field;
using protobuf::fields_of;

Opset decode_opset(std::string_view message) {
  Opset opset;
  for (const Field& field : fields_of(message)) {
    switch (field.number) {
      case OpsetField::domain: field.read_into(opset.domain, opset.unknown); break;
      case OpsetField::version: opset.version = field.integer(); break;
      default: opset.unknown += field.encoded;
    }
  }
  return opset;
}

ValueInfo decode_value_info(std::string_view message) {
  ValueInfo value;
  for (const Field& field : fields_of(message)) {
    switch (field.number) {
      case ValueInfoField::name: field.read_into(value.name, value.unknown); break;
      case ValueInfoField::type: field.read_into(value.type, value.unknown); break;
      default: value.unknown += field.encoded;
    }
  }
  find_tensor_info(value);  // A malformed type is refused now, when the error can name the file.
  return value;
}

/// The value of an attribute that states its type and nothing else.
Attribute::Value empty_value(int32_t type_code) {
  switch (AttributeField::holding(type_code)) {
    case AttributeField::f: return 0.0F;
    case AttributeField::i: return int64_t{0};
    case AttributeField::s: return std::string();
    case AttributeField::floats: return std::vector<float>();
    case AttributeField::ints: return std::vector<int64_t>();
    case AttributeField::strings: return std::vector<std::string>();
    case AttributeField::tensors: return std::vector<Initializer>();
    case AttributeField::graphs: return std::vector<Graph>();
    default: return Attribute::Other{type_code};
  }
}

/// Decodes the messages that can hold tensors, and so each other.
class Decoder {
 public:
  explicit Decoder(TensorDecoder tensors) : tensors_(std::move(tensors)) {}

  Graph graph(std::string_view message) {
    require(++nesting_ <= max_graph_nesting, "its graphs are nested more than {} deep",
            max_graph_nesting);
    Graph graph;
    const std::vector<Field> fields = fields_of(message);
    const int64_t node_count = std::ranges::count(fields, GraphField::node, &Field::number);
    graph.nodes.reserve(std::min(node_count, max_nodes - nodes_));
    for (const Field& field : fields) {
      switch (field.number) {
        case GraphField::name: field.read_into(graph.name, graph.unknown); break;
        case GraphField::node: graph.nodes.push_back(node(field.bytes())); break;
        case GraphField::initializer: graph.initializers.push_back(tensor(field)); break;
        case GraphField::input: graph.inputs.push_back(decode_value_info(field.bytes())); break;
        case GraphField::output: graph.outputs.push_back(decode_value_info(field.bytes())); break;
        case GraphField::value_info:
          graph.value_infos.push_back(decode_value_info(field.bytes()));
          break;
        default: graph.unknown += field.encoded;
      }
    }
    --nesting_;
    return graph;
  }

  Function function(std::string_view message) {
    Function function;
    for (const Field& field : fields_of(message)) {
      switch (field.number) {
        case FunctionField::name: field.read_into(function.name, function.unknown); break;
        case FunctionField::domain: field.read_into(function.domain, function.unknown); break;
        case FunctionField::overload: field.read_into(function.overload, function.unknown); break;
        case FunctionField::input: function.inputs.emplace_back(field.bytes()); break;
        case FunctionField::output: function.outputs.emplace_back(field.bytes()); break;
        case FunctionField::attribute: function.attribute_names.emplace_back(field.bytes()); break;
        case FunctionField::attribute_proto:
          function.attribute_defaults.push_back(attribute(field.bytes()));
          break;
        case FunctionField::node: function.nodes.push_back(node(field.bytes())); break;
        case FunctionField::opset_import:
          function.opsets.push_back(decode_opset(field.bytes()));
          break;
        default: function.unknown += field.encoded;
      }
    }
    return function;
  }

 private:
  Initializer tensor(const Field& field) { return tensors_.decode(field.bytes()); }

  Node node(std::string_view message) {
    require(++nodes_ <= max_nodes, "it has more than {} nodes", max_nodes);
    Node node;
    for (const Field& field : fields_of(message)) {
      switch (field.number) {
        case NodeField::name: field.read_into(node.name, node.unknown); break;
        case NodeField::op_type: field.read_into(node.op_type, node.unknown); break;
        case NodeField::domain: field.read_into(node.domain, node.unknown); break;
        case NodeField::overload: field.read_into(node.overload, node.unknown); break;
        case NodeField::input: node.inputs.emplace_back(field.bytes()); break;
        case NodeField::output: node.outputs.emplace_back(field.bytes()); break;
        case NodeField::attribute: node.attributes.push_back(attribute(field.bytes())); break;
        default: node.unknown += field.encoded;
      }
    }
    return node;
  }

  Attribute attribute(std::string_view message) {
    Attribute attribute;
    int32_t type_code = 0;
    std::string reference;
    std::vector<Field> others;
    for (const Field& field : fields_of(message)) {
      switch (field.number) {
        case AttributeField::name: field.read_into(attribute.name, attribute.unknown); break;
        case AttributeField::ref_attr_name: field.read_into(reference, attribute.unknown); break;
        case AttributeField::type: type_code = static_cast<int32_t>(field.integer()); break;
        default: others.push_back(field);
      }
    }

    // The type says which field is the value, and usually comes after it.
    attribute.value =
        reference.empty() ? empty_value(type_code) : Attribute::Reference{reference, type_code};
    for (const Field& field : others) {
      const bool is_value = reference.empty() && field.number == AttributeField::holding(type_code);
      if (!is_value || !read_value(field, attribute.value)) attribute.unknown += field.encoded;
    }
    return attribute;
  }

  /// Sets `value`, or adds to it if it is a list. False for a field that Taut does not know.
  bool read_value(const Field& field, Attribute::Value& value) {
    switch (field.number) {
      case AttributeField::f: value = field.real(); break;
      case AttributeField::i: value = field.integer(); break;
      case AttributeField::s: value = std::string(field.bytes()); break;
      case AttributeField::t: value = tensor(field); break;
      case AttributeField::g: value = graph(field.bytes()); break;
      case AttributeField::floats: field.append_to(list<float>(value)); break;
      case AttributeField::ints: field.append_to(list<int64_t>(value)); break;
      case AttributeField::strings: list<std::string>(value).emplace_back(field.bytes()); break;
      case AttributeField::tensors: list<Initializer>(value).push_back(tensor(field)); break;
      case AttributeField::graphs: list<Graph>(value).push_back(graph(field.bytes())); break;
      default: return false;
    }
    return true;
  }

  template <class T>
  static std::vector<T>& list(Attribute::Value& value) {
    return std::get<std::vector<T>>(value);
  }

  TensorDecoder tensors_;
  int nesting_ = 0;
  int64_t nodes_ = 0;
};

// A message that is cut between two fields is still well formed. Only what it lacks shows the cut.
void check_is_whole(const Model& model, bool has_graph) {
  require(has_graph, "it has no graph, so it is cut short or is not an ONNX model");
  require(!model.opsets.empty(), "it imports no opset, so it is cut short or damaged");
  for (const Node& node : model.graph.nodes) {
    require(opset_version(model.opsets, node.domain).has_value(),
            "it uses the op {} but imports no opset for its domain \"{}\", so it is cut short or "
            "damaged",
            node.op_type, node.domain);
  }
}

void decode_fields(Model& model, std::string_view message, std::shared_ptr<const void> owner) {
  Decoder decoder(TensorDecoder(model, std::move(owner)));
  bool has_graph = false;
  for (const Field& field : fields_of(message)) {
    switch (field.number) {
      case ModelField::ir_version: model.ir_version = field.integer(); break;
      case ModelField::producer_name: field.read_into(model.producer_name, model.unknown); break;
      case ModelField::producer_version:
        field.read_into(model.producer_version, model.unknown);
        break;
      case ModelField::graph:
        require(!std::exchange(has_graph, true), "it has two main graphs, so it is damaged");
        model.graph = decoder.graph(field.bytes());
        break;
      case ModelField::opset_import: model.opsets.push_back(decode_opset(field.bytes())); break;
      case ModelField::metadata_props:
        model.metadata.push_back(decode_property(field.bytes()));
        break;
      case ModelField::functions: model.functions.push_back(decoder.function(field.bytes())); break;
      default: model.unknown += field.encoded;
    }
  }
  check_is_whole(model, has_graph);
}

/// `model` comes with its origin filled in.
Model decode_model(Model model, std::string_view message, std::shared_ptr<const void> owner) {
  try {
    decode_fields(model, message, std::move(owner));
  } catch (ModelError& error) {
    const std::string_view mistake = why_not_a_model(kind_of(message));
    if (!mistake.empty()) error = ModelError(std::string(mistake));
    add_context(error, model.path.empty()
                           ? "cannot read a model from these bytes"
                           : fmt::format("cannot read the model \"{}\"", model.path));
    throw;
  }
  release_pages(message);
  return model;
}

/// Whether the file's path still holds these bytes.
bool is_current(const MappedFile& file) {
  const std::string_view bytes = file.bytes();
  return has_content(File::open(file.path()), std::ssize(bytes),
                     [&](int64_t offset, std::span<char> out) {
                       copy_in_pieces(bytes.substr(offset, out.size()), out.data());
                     });
}

}  // namespace

Model read_model(const std::string& path) {
  // A model and its data are not read in one instant, so a save may come between them.
  constexpr int max_attempts = 5;
  for (int attempt = 0; attempt < max_attempts; ++attempt) {
    const auto file = std::make_shared<const MappedFile>(path);
    try {
      Model model = decode_model({.path = path, .files = {file}}, file->bytes(), file);
      if (!model.has_external_data || is_current(*file)) return model;
    } catch (const ModelError&) {
      if (is_current(*file)) throw;
    }
  }
  fail<Error>(
      "cannot open \"{}\": another program keeps replacing it\n"
      "  hint: try again when that has finished.",
      path);
}

Model parse_model(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return decode_model({}, *owner, owner);
}

}  // namespace taut::onnx
