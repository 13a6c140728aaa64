#pragma once

#include <unordered_set>

#include "formats/onnx.hpp"
#include "import/preparation/training_noise.hpp"
#include "taut/mode.hpp"

// taut.from_torch traces a module in both modes, and merges the traces into one flat graph of
// standard ONNX. Where they differ, the graph has the nodes of both, and a switch chooses between
// their results: an If on the constant "taut.training", whose branches are one Identity each. An
// output that only one mode has says which in its metadata.

namespace taut {

/// The nodes of a model's main graph, as they are imported for one mode.
class NodesInMode {
 public:
  /// Evaluation keeps the outputs that only training has, since a loss may read them.
  NodesInMode(const onnx::Model& model, Mode mode);

  /// Returns the node or its replacement, or null if only the other mode needs it.
  const onnx::Node* operator()(const onnx::Node& node) const;
  /// Whether this is an output that the mode does not compute.
  bool lacks(const onnx::ValueInfo& output) const { return lacking_.contains(output.name); }

 private:
  NodeReplacements replacements_;
  std::unordered_set<const onnx::Node*> skipped_;
  std::unordered_set<std::string> lacking_;
};

/// Whether the module ran this Dropout node in evaluation mode too.
bool always_drops(const onnx::Node& node);

/// Throws if the exporter left out running statistics that evaluation needs.
void require_running_statistics(const onnx::Model& model);

/// The model with only the inputs and outputs that its module has in this mode.
Model as_called_in(Mode mode, const Model& model);

}  // namespace taut
