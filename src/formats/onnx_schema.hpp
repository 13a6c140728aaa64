#pragma once

// The numbers that onnx.proto gives to the fields and constants that Taut reads.

#include <cstdint>

namespace taut::onnx {

struct ModelField {
  enum : uint8_t {
    ir_version = 1,
    producer_name = 2,
    producer_version = 3,
    graph = 7,
    opset_import = 8,
    metadata_props = 14,
    functions = 25,
  };
};

struct OpsetField {
  enum : uint8_t { domain = 1, version = 2 };
};

struct PropertyField {
  enum : uint8_t { key = 1, value = 2 };
};

struct FunctionField {
  enum : uint8_t {
    name = 1,
    input = 4,
    output = 5,
    attribute = 6,
    node = 7,
    opset_import = 9,
    domain = 10,
    attribute_proto = 11,
    overload = 13,
  };
};

struct GraphField {
  enum : uint8_t {
    node = 1,
    name = 2,
    initializer = 5,
    input = 11,
    output = 12,
    value_info = 13,
    metadata_props = 16
  };
};

struct NodeField {
  enum : uint8_t {
    input = 1,
    output = 2,
    name = 3,
    op_type = 4,
    attribute = 5,
    domain = 7,
    overload = 8,
    metadata_props = 9,
  };
};

struct AttributeField {
  enum : uint8_t {
    name = 1,
    f = 2,
    i = 3,
    s = 4,
    t = 5,
    g = 6,
    floats = 7,
    ints = 8,
    strings = 9,
    tensors = 10,
    graphs = 11,
    type = 20,
    ref_attr_name = 21,
  };

  // The ten type codes from FLOAT to GRAPHS are in the order of the fields from `f` to `graphs`.
  static constexpr int64_t type_held_by(int64_t field) { return field - 1; }
  static constexpr int64_t holding(int32_t type_code) { return int64_t{type_code} + 1; }
};

struct TensorField {
  enum : uint8_t {
    dims = 1,
    data_type = 2,
    float_data = 4,
    int32_data = 5,
    string_data = 6,
    int64_data = 7,
    name = 8,
    raw_data = 9,
    double_data = 10,
    uint64_data = 11,
    external_data = 13,
    data_location = 14,
  };

  /// The value of `data_location` for data in another file.
  static constexpr int64_t external = 1;
};

struct ValueInfoField {
  enum : uint8_t { name = 1, type = 2, metadata_props = 4 };
};

struct TypeField {
  enum : uint8_t {
    tensor = 1,
    sequence = 4,
    map = 5,
    denotation = 6,
    sparse_tensor = 8,
    optional = 9
  };
};

struct TensorTypeField {
  enum : uint8_t { elem_type = 1, shape = 2 };
};

struct ShapeField {
  enum : uint8_t { dim = 1 };
};

struct DimField {
  enum : uint8_t { value = 1, param = 2 };
};

}  // namespace taut::onnx
