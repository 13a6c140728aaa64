#pragma once

#include "cpu/threads.hpp"
#include "ctc/batch.hpp"

namespace taut::cpu {

/// The CTC loss of a batch whose targets have been checked.
struct CtcJob {
  ctc::Frames frames;
  ctc::Targets targets;
  bool zero_infinity = false;
  /// The output has one loss for each sample. Losses and gradient have the type of the scores.
  std::byte* losses = nullptr;
  /// The gradient is laid out like the scores. It is null if none is wanted.
  std::byte* gradient = nullptr;
  /// A factor on each sample's gradient, or null.
  const double* weights = nullptr;
};

/// Computes the loss. It uses no memory but `scratch`, which has the size that the plan states.
void run_ctc_loss(const CtcJob& job, const ctc::LossPlan& plan, const Threads& threads,
                  std::byte* scratch);

}  // namespace taut::cpu
