#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx.hpp"

// What PyTorch's exporters leave in a file about the module it came from: names, and with dynamo
// also metadata. That is no stable interface, so what cannot be read counts as not said.

namespace taut {

/// Whether the node stands for a call of detach().
bool is_detach(const onnx::Node& node);

/// Makes an Identity node for which is_detach is true.
onnx::Node detach_node(const std::string& input, const std::string& output);

/// Whether the node stands for a batch norm that ran on the batch's statistics.
bool was_training_batch_norm(const onnx::Node& node);

/// The padding_idx of the embedding that the node stands for.
std::optional<int64_t> padding_index(const onnx::Node& node);

/// Returns "c" for "a.b.c".
inline std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

/// Returns "a.b" for "a.b.c".
inline std::string_view owner_of(std::string_view name) {
  return name.substr(0, name.find('.') == std::string_view::npos ? 0 : name.rfind('.'));
}

/// Whether the path is `module`, or lies in it.
inline bool lies_in(std::string_view path, std::string_view module) {
  return module.empty() || path == module ||
         (path.starts_with(module) && path[module.size()] == '.');
}

/// Whether the exporter made the name up, as it does for constants and for what it has folded.
bool is_made_up(std::string_view name);

/// Whether dynamo has said which call of the module the node comes from.
bool has_torch_call(const onnx::Node& node);

/// Whether both nodes come from the same call in the module.
bool is_same_call(const onnx::Node& a, const onnx::Node& b);

/// Returns the names of the traced tensors among the arguments of the node's call, in order.
std::vector<std::string> traced_arguments(const onnx::Node& node);

/// Whether a node of a TorchScript export comes from another call of the module that `first` is in.
bool is_later_call(const onnx::Node& later, const onnx::Node& first);

/// The path of the innermost module that made the node, such as "layers.0.fc"; "" for the whole.
std::string_view module_of(const onnx::Node& node);

/// Whether the node reads `name` as the result of another op, and one that has operands.
bool reads_computed(const onnx::Node& node, std::string_view name);

/// Whether a traced tensor of this name is filled by a rule, as "zeros_like_2" is, and so owes at
/// most its shape and type to other tensors.
bool is_filled_by_rule(std::string_view name);

/// The rate of dropout of the fused attention that the node is part of; 0 for any other node.
double attention_dropout(const onnx::Node& node);

/// Returns all tensors from which dynamo's optimiser computed this one by constant folding.
std::vector<std::string> folded_from(const onnx::ValueInfo& value);

/// What one input of a node was in the module.
struct TorchSource {
  enum class Kind : uint8_t {
    unknown,
    /// A number in the code, or a constant that the op's decomposition needs.
    constant,
    buffer,
    parameter,
    /// Several parameters in one, as for an LSTM.
    packed,
    /// A product's weight or bias with a batch norm folded in.
    folded_norm,
    /// Some result that the exporter computed ahead.
    computed,
  };
  Kind kind = Kind::unknown;
  /// The name of the parameter or buffer. For the other kinds it only tells sources apart.
  std::string name;

  bool operator==(const TorchSource&) const = default;
};

/// The parameters and buffers that the module had. It is empty unless dynamo wrote the file.
class GraphSignature {
 public:
  explicit GraphSignature(const onnx::Model& model);

  bool empty() const { return tensors_.empty(); }
  /// Returns the kind of the tensor that has this name in the module.
  TorchSource::Kind kind_of(const std::string& name) const;
  TorchSource source_of(const onnx::Node& reader, size_t slot) const;
  /// The parameters among the arguments of the node's call.
  std::vector<std::string> parameters_of(const onnx::Node& node) const;
  std::vector<std::string> names_of(TorchSource::Kind kind) const;
  /// The parameters of which the graph shows no trace, not even as another name for a tied one.
  /// They were unused, or are part of something that the exporter computed.
  std::vector<std::string> lost_parameters(const onnx::Graph& graph) const;

 private:
  TorchSource resolve(std::string_view argument) const;

  std::map<std::string, TorchSource::Kind> tensors_;
  /// Maps a name in the traced graph to the name in the module.
  std::map<std::string, std::string, std::less<>> names_;
};

}  // namespace taut
