#pragma once

// The labels and the model decide what is learnt: the task, the classes, the loss and any new head.

#include "data/samples/labels.hpp"
#include "data/samples/scores.hpp"
#include "taut/samples.hpp"

namespace taut {

/// Sets the task, the classes and the head of `samples`, and returns the labels as their loss takes
/// them. `known` is the format that the model was trained with, if there is one.
Tensor settle_task(const onnx::Model& model, const Scores& scores,
                   const std::optional<SampleFormat>& known, Labels labels,
                   const ReadOptions& options, Samples& samples);

/// Returns the loss that the options choose, or else the task's, with its defaults filled in.
Loss loss_for(const onnx::Model& model, const Scores& scores, const ReadOptions& options,
              const Samples& samples);

}  // namespace taut
