#pragma once

#include <map>
#include <string>

#include "import/preparation/exporters/exporter.hpp"
#include "import/preparation/pytorch.hpp"

// PyTorch's default exporter. Its optimiser folds, merges and drops tensors, but its metadata say
// what each node once read.

namespace taut::dynamo {

inline constexpr std::string_view way_forward =
    "export with optimize=False, or use taut.from_torch";

/// What the file says of the module that it came from.
struct TorchModule {
  explicit TorchModule(const onnx::Model& model);

  /// Whether the optimiser computed this tensor ahead from parameters.
  bool is_made_of_parameters(const std::string& name) const {
    return folded.contains(name) && !folded.at(name).empty();
  }
  /// The parameters that the file lacks and that this reader of `merged` may have read instead, for
  /// a reader whose source no rule knows.
  Names displaced_by(const std::string& merged, const Reader& reader,
                     const ModelEditor& graph) const;
  /// Removes from `lost` the parameters that `folded` mentions.
  void drop_found_from_lost();

  GraphSignature signature;
  /// For each initializer that was computed ahead, the parameters that went into it. Older versions
  /// of the exporter do not say.
  std::map<std::string, Names> folded;
  /// The parameters of which the file shows no trace. They were unused, or merged with others.
  Names lost;
};

/// Gives each reader of a merged tensor its own copy again.
void split_merged(onnx::Model& model, TorchModule& module, Findings& findings);

void restore_zero_biases(onnx::Model& model, const TorchModule& module, Findings& findings);

/// With a fixed batch size, a class token is stored once for each sample. It becomes one again.
void undo_broadcasts(onnx::Model& model, const TorchModule& module, Findings& findings);

/// A BatchNormalization is written in evaluation mode even if the module was training.
void restore_batch_statistics(onnx::Model& model, Findings& findings);

/// The optimiser removes the dropout of fused attention.
void restore_attention_dropout(onnx::Model& model, Findings& findings);

/// The optimiser removes each detach(), which changes no prediction.
void restore_detaches(onnx::Model& model, const TorchModule& module, Findings& findings);

}  // namespace taut::dynamo
