#pragma once

#include "session/session.hpp"
#include "taut/options.hpp"

namespace taut {

/// A session whose weights never change, and a job for it that has no outputs yet.
struct Inference {
  /// It merges any adapters first.
  Inference(const Model& model, const PredictorOptions& options);

  Session session;
  Job job;
};

}  // namespace taut
