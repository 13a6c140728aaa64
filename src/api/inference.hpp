#pragma once

#include "session/session.hpp"
#include "taut/options.hpp"

namespace taut {

/// A session whose weights never change, and a job for it that has no outputs yet.
struct Inference {
  /// Merging makes the adapted weights f32. Adapters that stay apart leave them as they are stored.
  enum class Adapters : uint8_t { merged, apart };

  Inference(const Model& model, const PredictorOptions& options, Adapters adapters);

  Session session;
  Job job;
};

}  // namespace taut
