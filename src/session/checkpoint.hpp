#pragma once

#include <map>
#include <string>
#include <vector>

#include "session/host_optimizer.hpp"
#include "session/session.hpp"

namespace taut {

/// Returns how many updates the checkpoint's state of each trained weight has seen. That is 0 if
/// there is none to go on from.
std::map<std::string, int64_t> stored_updates(const Checkpoint& checkpoint,
                                              const TrainerOptions& options,
                                              const std::vector<std::string>& parameters);

/// Hands the checkpoint's optimizer state to the session, and warns of any that is dropped. Throws
/// if the model uses a name that the state needs.
void restore_state(Session& session, const TrainerOptions& options, const HostOptimizer& optimizer);

/// Whether a checkpoint that has no recipe, but another optimizer's state, was given the default
/// optimizer. That is most likely an oversight, which would cost the state.
bool has_forgotten_optimizer(const Checkpoint& checkpoint, const TrainerOptions& options);

/// Streams the weights and the state from where they lie. `manifest` has the seed and the position.
/// Returns the file's checkpoint_mark.
std::string write_checkpoint(const Session& session, const HostOptimizer& optimizer,
                             Manifest manifest, const std::string& data_record,
                             const std::string& path);

/// Tells one checkpoint from another. A manifest has the origin, the recipe, the steps and the sum
/// of the losses, so the weights need not be read.
std::string checkpoint_mark(const onnx::Model& checkpoint);

}  // namespace taut
