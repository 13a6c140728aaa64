#pragma once

#include <functional>

#include "api/session.hpp"

namespace taut {

/// A check for Routine::check_values, or null if the loss needs none.
///
/// A causal model whose labels repeat its input learns to copy that input, unless the loss shifts
/// them. The check refuses such a batch if the loss does not say whether to shift. It tries the
/// model out, and passes one that proves not to be causal, such as an autoencoder, or to shift its
/// input itself.
std::function<void(const Tensors&)> check_for_copied_labels(Session& session, const Loss& loss,
                                                            bool is_pipelined);

}  // namespace taut
