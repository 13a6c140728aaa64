#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "formats/onnx.hpp"

namespace taut::onnx {

/// Decodes the tensors of one model, wherever they keep their elements.
class TensorDecoder {
 public:
  /// `owner` keeps the model's bytes. Each data file that is mapped is recorded in `model`.
  TensorDecoder(Model& model, std::shared_ptr<const void> owner)
      : model_(model), owner_(std::move(owner)) {}

  Initializer decode(std::string_view message);

 private:
  struct Parts;
  struct Bytes {
    std::string_view view;
    std::shared_ptr<const void> owner;
  };

  std::variant<Tensor, ForeignTensor> content_of(const Parts& parts);
  /// `length` is the default for a tensor that states none.
  Bytes external_bytes(const Parts& parts, std::optional<int64_t> length);
  const std::shared_ptr<const MappedFile>& data_file(const std::string& location);

  Model& model_;
  std::shared_ptr<const void> owner_;
  std::map<std::string, std::shared_ptr<const MappedFile>> data_files_;
};

}  // namespace taut::onnx
