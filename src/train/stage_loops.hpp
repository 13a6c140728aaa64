#pragma once

#include <vector>

#include "train/accumulation.hpp"
#include "train/optimizer.hpp"
#include "train/rank_layout.hpp"

namespace taut {

struct PipelineRequest {
  const RankLayout& team;
  const MicroBatches& batches;
  Accumulation how = Accumulation::mean;
  /// This is null for an evaluation.
  const UpdatePlan* training = nullptr;
  /// An input of the graph, or null.
  Value loss_scale;
  /// Whether to stash only what a stage receives, and to recompute its forward pass.
  bool recomputes = false;
};

struct PipelineEnds {
  Value token;
  /// This stage's weights, with its local gradients for them.
  std::vector<TrainedWeight> weights;
};

/// Turns the forward graph of one micro-batch into this rank's stage for the whole batch, on the
/// 1F1B schedule: a few forward passes, then forward and backward in turn, then the rest backward.
///
/// The outputs are the loss, its weight, and totals. Before the last stage, all but the weight are
/// zeros, and so are the new values of other stages' running statistics.
PipelineEnds loop_over_stage(Graph& graph, const PipelineRequest& request);

}  // namespace taut
