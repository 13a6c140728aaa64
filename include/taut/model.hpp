#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "taut/tensor.hpp"

namespace taut {

namespace onnx {
struct Model;
}

/// One axis of a declared shape: a size, or the name of a size that may vary ("" if it has none).
using Dim = std::variant<int64_t, std::string>;

/// An input or output as the model declares it.
struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  /// The shape is absent when even the rank is unknown.
  std::optional<std::vector<Dim>> shape;
  bool operator==(const TensorInfo&) const = default;
};

/// Formats the element type and the shape, such as "f32[batch,784]".
std::string describe_type(const TensorInfo& info);

/// An ONNX model. It never changes, and copies are cheap.
class Model {
 public:
  /// Opens an ONNX file, or a folder that holds ONNX files or the safetensors of a Llama. It makes
  /// private copies of the files, so the originals may change later. It is implicit, so that a path
  /// can be passed wherever a model is expected.
  Model(const std::string& path);                        // NOLINT(google-explicit-constructor)
  Model(const char* path) : Model(std::string(path)) {}  // NOLINT(google-explicit-constructor)
  /// A variant chooses among a folder's files: "q4" opens "onnx/model_q4.onnx".
  Model(const std::string& path, const std::string& variant);

  static Model from_bytes(std::string bytes);

  /// Returns the inputs that the caller must feed. Initializers are not among them.
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;

  /// Writes the model, with external data if it was read with some or is too large for one file.
  /// A file that is already there is replaced only once the new one is whole.
  void save(const std::string& path) const;
  std::string to_bytes() const;

 private:
  friend struct ModelAccess;
  explicit Model(std::shared_ptr<const onnx::Model> proto) : proto_(std::move(proto)) {}
  std::shared_ptr<const onnx::Model> proto_;
};

/// Describes one of the model's initializers, and how Taut treats it by default.
struct InitializerInfo {
  /// A buffer is state of the model that nothing trains, such as a table of positions. Unlike a
  /// constant, it is among a trainer's weights.
  enum class Role : uint8_t { parameter, statistic, constant, frozen, optimizer_state, buffer };

  std::string name;
  DType dtype = DType::f32;
  Shape shape;
  Role role = Role::constant;
  std::string reason;
};

/// Returns the name of the enumerator, such as "parameter".
std::string_view name_of(InitializerInfo::Role role);

struct Inspection {
  /// The version of the default ONNX domain.
  int64_t opset = 0;
  std::string producer;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<InitializerInfo> initializers;
  /// The number of nodes of each op type.
  std::map<std::string, int64_t> ops;
  /// The op types that Taut lacks, each with the names of the nodes that use it.
  std::map<std::string, std::vector<std::string>> unsupported_ops;
  /// The exporter's changes that a Trainer undoes. `initializers` shows the repaired model.
  std::vector<std::string> repairs;
  /// The reasons why the file may not train like its original model, and how to avoid that.
  std::vector<std::string> warnings;
};

/// Describes a model without compiling it.
Inspection inspect(const Model& model);

}  // namespace taut
