#include "fit/bad_samples.hpp"

#include <cmath>
#include <optional>
#include <span>

#include "base/sample_error.hpp"

namespace taut {
namespace {

/// Halves the batch until one sample is left. Each trial has the batch's own shapes and is only
/// evaluated, so that it needs one program, changes nothing, and lets no sample affect another.
std::optional<int64_t> first_bad_sample(Stepper& trainer, const Feed& feed,
                                        const Feed::Batch& batch) try {
  const auto is_bad = [&](std::span<const int64_t> samples) {
    const Feed::Batch trial = feed.repeated(samples, batch);
    try {
      return !std::isfinite(
          trainer.evaluate(trial.tensors, trial.micro_batches, trial.is_filler).at("loss").item());
    } catch (const InputError&) {
      return true;
    }
  };
  std::span<const int64_t> suspects = batch.samples;
  // A fault that all samples have, such as labels that need a shift, is none of any one of them.
  const size_t count = suspects.size();
  const auto is_bad_at = [&](size_t index) { return is_bad(suspects.subspan(index, 1)); };
  if (count > 2 && is_bad_at(0) && is_bad_at(count / 2) && is_bad_at(count - 1))
    return std::nullopt;
  while (suspects.size() > 1) {
    const auto half = suspects.first(suspects.size() / 2);
    suspects = is_bad(half) ? half : suspects.subspan(half.size());
  }
  if (suspects.empty() || !is_bad(suspects)) return std::nullopt;
  return suspects[0];
} catch (const Error&) {
  // The search may pass the budget, and the user needs the first error more than that one.
  return std::nullopt;
}

}  // namespace

Tensors naming_bad_samples(Stepper& trainer, const Feed& feed, const Feed::Batch& batch,
                           std::string_view role, const std::function<Tensors()>& run) {
  try {
    return run();
  } catch (InputError& error) {
    // Only one rank gets the kernel's own error, but all ranks must take part in a search.
    const auto* known = dynamic_cast<const SampleError*>(&error);
    if (known && known->sample < std::ssize(batch.rows)) {
      if (trainer.ranks().team().is_alone()) throw known->renumbered(batch.rows[known->sample]);
      static_cast<Error&>(error) = known->renumbered(batch.rows[known->sample]);
    }
    // Weights that are not finite would make every sample look bad.
    trainer.require_finite_weights();
    if (const std::optional<int64_t> sample = first_bad_sample(trainer, feed, batch)) {
      add_context(error, fmt::format("the first bad sample of the batch is sample {} of the {} "
                                     "data, counting from 0",
                                     *sample, role));
    }
    throw;
  }
}

}  // namespace taut
