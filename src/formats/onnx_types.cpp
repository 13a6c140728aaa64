// ONNX's element types and declared types, to and from Taut's.

#include <array>

#include "base/errors.hpp"
#include "base/types.hpp"
#include "formats/onnx.hpp"
#include "formats/onnx_schema.hpp"
#include "formats/protobuf.hpp"

namespace taut::onnx {
namespace {

using protobuf::Field;
using protobuf::fields_of;
using protobuf::Message;

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

// Indexed by code.
constexpr auto element_types = std::to_array<ElementType>({
    {"undefined"},
    {"float", DType::f32},
    {"uint8", DType::u8},
    {"int8", DType::i8},
    {"uint16", DType::u16},
    {"int16", DType::i16},
    {"int32", DType::i32},
    {"int64", DType::i64},
    {"string"},
    {"bool", DType::boolean},
    {"float16", DType::f16},
    {"double", DType::f64},
    {"uint32", DType::u32},
    {"uint64", DType::u64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::bf16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
});

bool is_known(int64_t code) { return 0 <= code && code < std::ssize(element_types); }

Dim decode_dim(std::string_view message) {
  Dim dim = "";
  for (const Field& field : fields_of(message)) {
    // Some exporters write -1 for a size that may vary.
    if (field.number == DimField::value && field.integer() >= 0) dim = field.integer();
    if (field.number == DimField::param) dim = std::string(field.bytes());
  }
  return dim;
}

std::vector<Dim> decode_shape(std::string_view message) {
  std::vector<Dim> shape;
  for (const Field& field : fields_of(message)) {
    if (field.number == ShapeField::dim) shape.push_back(decode_dim(field.bytes()));
  }
  return shape;
}

struct DeclaredType {
  /// Which of TypeField it is, or 0.
  uint32_t kind = 0;
  int64_t element_code = 0;
  std::optional<std::vector<Dim>> shape;
};

DeclaredType decode_type(std::string_view message) {
  DeclaredType type;
  for (const Field& outer : fields_of(message)) {
    if (outer.number == TypeField::denotation) continue;
    type.kind = outer.number;
    if (type.kind != TypeField::tensor) continue;
    for (const Field& field : fields_of(outer.bytes())) {
      if (field.number == TensorTypeField::elem_type) type.element_code = field.integer();
      if (field.number == TensorTypeField::shape) type.shape = decode_shape(field.bytes());
    }
  }
  return type;
}

std::string describe(const DeclaredType& type) {
  switch (type.kind) {
    case TypeField::tensor: return "a tensor of " + name_of_code(type.element_code);
    case TypeField::sequence: return "a sequence";
    case TypeField::map: return "a map";
    case TypeField::sparse_tensor: return "a sparse tensor";
    case TypeField::optional: return "an optional value";
    default: return "not a tensor";
  }
}

Message encode_shape(const std::vector<Dim>& shape) {
  Message message;
  for (const Dim& dim : shape) {
    Message axis;
    if (const auto* size = std::get_if<int64_t>(&dim)) {
      axis.add(DimField::value, *size);
    } else if (const auto& name = std::get<std::string>(dim); !name.empty()) {
      axis.add(DimField::param, name);
    }
    message.add(ShapeField::dim, axis);
  }
  return message;
}

}  // namespace

std::optional<DType> dtype_from_code(int64_t code) {
  return is_known(code) ? element_types[code].dtype : std::nullopt;
}

int32_t code_of(DType dtype) {
  int32_t code = 0;
  while (element_types.at(code).dtype != dtype) ++code;
  return code;
}

std::optional<PackedInteger> packed_integer(int64_t code) {
  const std::string name = name_of_code(code);
  if (name != "int4" && name != "uint4" && name != "int2" && name != "uint2") return std::nullopt;
  return PackedInteger{name.back() - '0', name.front() == 'i'};
}

std::string name_of_code(int64_t code) {
  return is_known(code) ? std::string(element_types[code].name) : fmt::format("number {}", code);
}

std::optional<TensorInfo> find_tensor_info(const ValueInfo& value) {
  DeclaredType type = decode_type(value.type);
  const std::optional<DType> dtype = dtype_from_code(type.element_code);
  if (!dtype) return std::nullopt;
  return TensorInfo{value.name, *dtype, std::move(type.shape)};
}

TensorInfo tensor_info(const ValueInfo& value) {
  if (std::optional<TensorInfo> info = find_tensor_info(value)) return *std::move(info);
  const DeclaredType type = decode_type(value.type);
  require(type.kind > TypeField::tensor || type.element_code != 0,
          "the model does not declare the type of \"{}\"", value.name);
  fail<UnsupportedError>("\"{}\" is {}, which Taut does not support", value.name, describe(type));
}

ValueInfo value_info(const TensorInfo& info) {
  Message tensor;
  tensor.add(TensorTypeField::elem_type, int64_t{code_of(info.dtype)});
  if (info.shape) tensor.add(TensorTypeField::shape, encode_shape(*info.shape));
  Message type;
  type.add(TypeField::tensor, tensor);
  return {.name = info.name, .type = type.flatten()};
}

}  // namespace taut::onnx
