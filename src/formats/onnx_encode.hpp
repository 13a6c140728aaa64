#pragma once

#include <string>

#include "formats/onnx.hpp"
#include "formats/protobuf.hpp"

namespace taut::onnx {

/// The content of a data file, and the name by which the model refers to it.
struct ExternalData {
  std::string location;
  protobuf::Rope bytes;
};

/// Large tensors go to `external` if that is given. Both results borrow the model's weights.
protobuf::Rope encode_model(const Model& model, ExternalData* external = nullptr);

}  // namespace taut::onnx
