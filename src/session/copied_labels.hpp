#pragma once

#include <functional>

#include "session/session.hpp"

namespace taut {

/// Sees the values of each batch before they are run, and may refuse them.
using BatchCheck = std::function<void(const Tensors&)>;

/// Returns null if the loss needs no check. The `base` comes from Session::make_job.
///
/// A causal model whose labels repeat its input learns to copy that input, unless the loss shifts
/// them. The check refuses such a batch if the loss does not say whether to shift. It tries the
/// model out, and passes one that proves not to be causal, such as an autoencoder, or to shift its
/// input itself.
BatchCheck check_for_copied_labels(Session& session, const Job& base, const Loss& loss,
                                   bool is_pipelined);

}  // namespace taut
