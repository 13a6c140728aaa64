#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/accumulation.hpp"
#include "train/objective.hpp"
#include "train/optimizer.hpp"
#include "train/replicas.hpp"

namespace taut {

/// What a step or an evaluation computes, as far as that is compiled.
struct Recipe {
  Loss loss;
  /// The fetched tensors, and those whose gradients are fetched.
  std::vector<std::string> values;
  std::vector<std::string> gradients;
  Accumulation accumulation = Accumulation::mean;
  UpdatePlan update;
  std::optional<HistogramLossScale> histogram;
  RankLayout team;
  /// Whether a pipeline's stages stash only what they receive, whatever the budget.
  bool recomputes_stages = false;
  bool operator==(const Recipe&) const = default;
};

/// The names of the inputs and outputs that steps and evaluations add.
namespace port {
/// An f64 scalar input, which exists if the update may overflow.
inline const std::string loss_scale = "lossScaling_f64";
/// The count that the loss is a mean over; or if that is not known, the number of micro-batches.
inline const std::string loss_weight = "Counter___lossWeight";
inline const std::string batch_count = "Counter___batches";
inline const std::string label_count = "Counter___labels";
inline const std::string right_count = "Counter___rightLabels";
/// With a histogram: the tracked elements, and those of them above the edge.
inline const std::string tracked_count = "Counter___tracked";
inline const std::string large_count = "Counter___large";
inline const std::string skipped = "skipped";
inline const std::string gradient_norm = "gradient_norm";
/// The loss scale that a step used, which the host adds to its results.
inline const std::string used_scale = "loss_scale";
}  // namespace port

// A step and an evaluation are each built in two halves. choose_* sets the outputs of the imported
// graph, and finish_* completes the graph once it has been optimised.

void choose_step_outputs(Graph& graph, const TensorSource& tensors, const Recipe& recipe);
/// Adds the backward pass, the loop over micro-batches, the collectives, the updates and the gate.
Shards finish_step(Graph& graph, const Recipe& recipe, const MicroBatches& batches,
                   bool checkpoints_loops);

void choose_evaluation_outputs(Graph& graph, const TensorSource& tensors, const Recipe& recipe);
/// Adds the loop over micro-batches, and the collectives.
void finish_evaluation(Graph& graph, const Recipe& recipe, const MicroBatches& batches);

}  // namespace taut
