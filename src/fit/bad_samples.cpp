#include "fit/bad_samples.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "base/finite.hpp"
#include "base/sample_error.hpp"

namespace taut {
namespace {

enum class SampleState : uint8_t { sound, not_finite, refused };

struct Blame {
  std::optional<int64_t> sample;
  bool is_the_models = false;
};

bool are_finite(const Tensors& arrays) {
  return std::ranges::all_of(arrays,
                             [](const auto& entry) { return count_not_finite(entry.second) == 0; });
}

/// Halves the batch until one sample is left. Each trial has the batch's own shapes and is only
/// evaluated, so that it needs one program, changes nothing, and lets no sample affect another.
Blame find_blame(Stepper& trainer, const Feed& feed, const Feed::Batch& batch) try {
  const auto judge = [&](std::span<const int64_t> samples) {
    const Feed::Batch trial = feed.repeated(samples, batch);
    try {
      const Tensors results = trainer.evaluate(trial.tensors, trial.micro_batches, trial.is_filler);
      return std::isfinite(results.at("loss").item()) ? SampleState::sound
                                                      : SampleState::not_finite;
    } catch (const InputError&) {
      return SampleState::refused;
    }
  };
  std::span<const int64_t> suspects = batch.samples;
  if (const size_t count = suspects.size(); count > 2) {
    const SampleState first = judge(suspects.first(1));
    const bool is_common = first != SampleState::sound &&
                           judge(suspects.subspan(count / 2, 1)) == first &&
                           judge(suspects.last(1)) == first;
    // What refuses every sample from the start, such as labels that need a shift, is no one's
    // fault.
    if (is_common && first == SampleState::refused && trainer.step_count() == 0) return {};
    // A stretch of the data may be damaged, and then the weights are not to blame.
    if (is_common && first == SampleState::not_finite &&
        are_finite(feed.repeated(suspects.first(1), batch).tensors))
      return {.is_the_models = true};
  }
  while (suspects.size() > 1) {
    const auto half = suspects.first(suspects.size() / 2);
    suspects = judge(half) != SampleState::sound ? half : suspects.subspan(half.size());
  }
  if (suspects.empty() || judge(suspects) == SampleState::sound) return {};
  return {suspects[0]};
} catch (const Error&) {
  // The search may pass the budget, and the user needs the first error more than that one.
  return {};
}

}  // namespace

Divergence::Divergence(const Error& cause) : InputError(cause.what()) {
  add_context(*this,
              "the fault lies with the weights and not with a sample, so they are not saved");
}

Tensors naming_bad_samples(Stepper& trainer, const Feed& feed, const Feed::Batch& batch,
                           std::string_view role, const std::function<Tensors()>& run) {
  try {
    return run();
  } catch (const Divergence&) {
    throw;
  } catch (InputError& error) {
    // Only one rank gets the kernel's own error, but all ranks must take part in a search.
    const auto* known = dynamic_cast<const SampleError*>(&error);
    if (known && known->sample < std::ssize(batch.rows)) {
      if (trainer.ranks().team().is_alone()) throw known->renumbered(batch.rows[known->sample]);
      static_cast<Error&>(error) = known->renumbered(batch.rows[known->sample]);
    }
    // Weights that are not finite would make every sample look bad.
    trainer.require_finite_weights();
    const Blame blame = find_blame(trainer, feed, batch);
    if (blame.is_the_models && role == "training" && trainer.has_unsaved_steps())
      throw Divergence(error);
    if (blame.sample) {
      add_context(error, fmt::format("the first bad sample of the batch is sample {} of the {} "
                                     "data, counting from 0",
                                     *blame.sample, role));
    }
    throw;
  }
}

}  // namespace taut
