#pragma once

// ONNX's messages as plain structs. Each has only the fields that Taut looks at; the others stay
// encoded in `unknown` and are written back unchanged. Copying a struct never copies weights.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/mapped_file.hpp"
#include "taut/builder.hpp"
#include "taut/model.hpp"
#include "taut/tensor.hpp"

namespace taut {
struct ModelFolder;
}

namespace taut::onnx {

/// The element type with this TensorProto.DataType code, if Taut has it.
std::optional<DType> dtype_from_code(int64_t code);
int32_t code_of(DType dtype);
/// ONNX's name for a code, such as "float8e4m3fn".
std::string name_of_code(int64_t code);

struct PackedInteger {
  int64_t bits;
  bool is_signed;
};
/// Describes the integer types of fewer than 8 bits, and returns nothing for any other code.
std::optional<PackedInteger> packed_integer(int64_t code);

/// A tensor of an element type that Taut lacks, such as strings. It is carried along, and only the
/// ops that dequantise can read one of packed integers, which always has raw data.
struct ForeignTensor {
  int32_t type_code = 0;
  Shape shape;
  /// The bytes of its raw or external data, as u8.
  std::optional<Tensor> raw_data;
  /// If it has no raw data, these are its typed fields, still encoded.
  std::string typed_data;
};

/// A TensorProto: an initializer, or the value of an attribute.
struct Initializer {
  std::string name;
  /// A Tensor that was read may be an unaligned view of the mapped file.
  std::variant<Tensor, ForeignTensor> content;
  std::string unknown;

  /// Throws UnsupportedError, with the name, for a ForeignTensor.
  const Tensor& tensor() const;
};

struct ValueInfo {
  std::string name;
  /// The encoded TypeProto, or "" if none is declared. Read it with tensor_info.
  std::string type;
  std::string unknown;
};

/// The declared type, or nothing unless that is a tensor of an element type that Taut has.
std::optional<TensorInfo> find_tensor_info(const ValueInfo& value);
/// Like find_tensor_info, but throws an error that names the value and says what it is instead.
TensorInfo tensor_info(const ValueInfo& value);
ValueInfo value_info(const TensorInfo& info);

struct Node;

struct Graph {
  std::string name;
  /// The nodes are in the file's order, which is not checked to be topological.
  std::vector<Node> nodes;
  std::vector<Initializer> initializers;
  /// An input that is also an initializer has that as its default.
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> value_infos;
  std::string unknown;
};

/// An attribute in a function's body that takes the value of the caller's attribute `name`.
struct AttributeReference {
  std::string name;
  int32_t type_code = 0;
};

/// A kind of value that stays in `unknown`: a sparse tensor, a type, or a list of these.
struct OtherAttribute {
  int32_t type_code = 0;
};

struct Attribute {
  using Reference = AttributeReference;
  using Other = OtherAttribute;
  using Value = std::variant<Other, Reference, int64_t, float, std::string, Initializer, Graph,
                             std::vector<int64_t>, std::vector<float>, std::vector<std::string>,
                             std::vector<Initializer>, std::vector<Graph>>;

  std::string name;
  Value value;
  std::string unknown;
};

struct Node {
  std::string name;
  std::string op_type;
  /// "" and "ai.onnx" both mean the default domain.
  std::string domain;
  std::string overload;
  /// An optional input or output is absent when it is "" or left off the end.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  std::string unknown;

  /// Returns null if the node has no attribute of that name.
  const Attribute* find_attribute(std::string_view attribute) const;
  /// Returns `fallback` if the node has no attribute of that name and type.
  template <class T>
  T attribute_or(std::string_view attribute, const T& fallback) const {
    const Attribute* found = find_attribute(attribute);
    const T* value = found ? std::get_if<T>(&found->value) : nullptr;
    return value ? *value : fallback;
  }
};

struct Opset {
  std::string domain;
  int64_t version = 0;
  std::string unknown;
};

bool is_default_domain(std::string_view domain);
/// The version that is imported for `domain`, under either spelling of the default one.
std::optional<int64_t> opset_version(const std::vector<Opset>& opsets,
                                     std::string_view domain = "");

/// A node calls the function whose domain, name and overload it has.
struct Function {
  std::string name;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// The attributes that have no default.
  std::vector<std::string> attribute_names;
  std::vector<Attribute> attribute_defaults;
  std::vector<Node> nodes;
  std::vector<Opset> opsets;
  std::string unknown;
};

struct Property {
  std::string key;
  std::string value;
};

struct Model {
  int64_t ir_version = 0;
  std::string producer_name;
  std::string producer_version;
  std::vector<Opset> opsets;
  Graph graph;
  std::vector<Function> functions;
  /// ONNX's metadata_props.
  std::vector<Property> metadata;
  std::string unknown;

  // The remaining fields are not part of the ONNX message.

  /// The file it was read from, for errors; "" if there is none.
  std::string path;
  bool has_external_data = false;
  /// The files that its tensors are views of.
  std::vector<std::shared_ptr<const MappedFile>> files;
  /// It is null for a lone file.
  std::shared_ptr<const ModelFolder> folder;
};

/// Converts a public attribute to the form that a file holds, with f32 for real numbers.
Attribute make_attribute(const std::string& name, const taut::Attribute& value);

/// Returns the graph's inputs that have no initializer.
std::vector<TensorInfo> fed_inputs(const Model& model);

Node constant_node(const std::string& output, const Tensor& value);

/// Adds an initializer to the main graph, and before IR version 4 also the input that it needs.
void add_initializer(Model& model, const std::string& name, const Tensor& value);

/// Maps private copies of the file and its external data. Raw and external tensors are views of
/// those mappings.
Model read_model(const std::string& path);
/// Raw tensors are views of `bytes`, which they keep. External data is an error.
Model parse_model(std::string bytes);

/// Streams the weights from where they are, and replaces `path` only once the new model is whole.
/// Large tensors go to a data file if the model has external data or would pass protobuf's 2 GB.
/// That has a fixed name, unless the model is a checkpoint or another model needs the file of that
/// name. Data files with fresh names for this path are deleted once no model names them.
void write_model(const Model& model, const std::string& path);
/// Serialises the model with every tensor inside. Throws UnsupportedError above 2 GB.
std::string serialize_model(const Model& model);

}  // namespace taut::onnx

namespace taut {

/// Converts between the public Model and the ONNX message behind it.
struct ModelAccess {
  static const onnx::Model& proto(const Model& model) { return *model.proto_; }
  static Model wrap(onnx::Model proto) {
    return Model(std::make_shared<const onnx::Model>(std::move(proto)));
  }
};

}  // namespace taut
