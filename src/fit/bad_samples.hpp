#pragma once

#include <functional>
#include <string_view>

#include "data/feed.hpp"
#include "session/stepper.hpp"

namespace taut {

/// A batch was refused because the weights have gone astray, and through no fault of its samples.
class Divergence : public InputError {
 public:
  /// `cause` is the refusal.
  explicit Divergence(const Error& cause);
};

/// Returns what `run` does, which is a step or an evaluation of `batch`. If the batch is refused
/// because of a sample, the error gives that sample's number in the `role` data. If sound training
/// samples have no finite loss, it is a Divergence.
Tensors naming_bad_samples(Stepper& trainer, const Feed& feed, const Feed::Batch& batch,
                           std::string_view role, const std::function<Tensors()>& run);

}  // namespace taut
