#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/dense_map.hpp"
#include "formats/onnx.hpp"
#include "import/extent.hpp"
#include "ir/graph.hpp"
#include "taut/mode.hpp"

namespace taut {

class Body;

struct ImportOptions {
  /// The type of each input that the caller feeds.
  std::map<std::string, TensorType> inputs;
  /// Gives the value of an input, or of state, on which a shape or an attribute turns out to
  /// depend. The graph is then right only for that value.
  std::function<Tensor(const std::string& name)> read_value;
  /// The concatenated outputs of the probes that earlier imports asked for. The graph is right only
  /// for these values. If it is absent, the reference evaluation computes what shapes need.
  std::optional<std::span<const Tensor>> probed;
  /// Is called last, with the main graph's tensors, to give the graph its outputs.
  std::function<void(Body&, DenseMap<std::string, Value>&)> choose_outputs;
  /// If it is not empty, a node that none of these tensors needs may be unsupported.
  std::set<std::string> wanted;
  /// The initializers that become state, as weights or statistics. All others become constants.
  std::map<std::string, Role> state;
  Mode mode = Mode::as_exported;
  /// The tensors whose gradients will be asked for. Each gets a Marker, so no rewrite removes it.
  std::set<std::string> watched;
  /// Tensors through which no gradient passes.
  std::set<std::string> stopped;

  /// Computes in f32 wherever the model says f16 or bf16.
  bool widens_halves = false;
  /// Whether the graph will be differentiated, so that every loop wants a bound.
  bool is_for_training = false;
  /// The user's bound for loops that may end early.
  std::optional<int64_t> max_trips;
  /// In inference, the room for trips that an unbounded loop with scan outputs gets. A run that
  /// needs more throws TripLimitError.
  int64_t provisional_trips = 16;
};

struct Imported {
  /// Its updates are the running statistics of the BatchNormalization nodes that run in training
  /// mode.
  Graph graph;
  /// Every tensor of the main graph, by its ONNX name.
  DenseMap<std::string, Value> tensors;
  Extents extents;
  /// If set, only `graph` is valid. Run it, add its outputs to `probed`, and import again.
  bool is_probe = false;
};

/// Lowers a model onto primitives, for one set of input shapes. An error names the node and the
/// names and types of its inputs.
Imported import_model(const onnx::Model& model, const ImportOptions& options);

/// Imports a model only to examine its tensors. Nothing is known of the data but its types.
Imported import_to_examine(const onnx::Model& model,
                           const std::vector<InitializerInfo>& initializers,
                           std::map<std::string, TensorType> inputs);

/// Makes the model run in evaluation mode in any ONNX runtime, and takes out what only training
/// needs.
void switch_to_evaluation(onnx::Model& model);

}  // namespace taut
