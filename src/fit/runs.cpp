#include "fit/runs.hpp"

#include <cstdlib>

#include "data/fingerprint.hpp"
#include "options/json.hpp"

namespace taut {

FitOptions resumed_fit_options(const FitProgress& progress) {
  auto options = from_recipe<FitOptions>(progress.follows_checkpoint ? progress.run.options : "");
  if (progress.position.is_within_fit()) return options;
  options.epochs = FitOptions().epochs;
  options.epochs_are_total = false;
  return options;
}

FitRun describe_run(const Stepper& trainer, const FitOptions& options, DataFingerprint data) {
  const FitOptions batching = {.batch_size = options.batch_size,
                               .shuffle = options.shuffle,
                               .buckets = options.buckets,
                               .padding = options.padding};
  // The data's fingerprint shows a split, and older checkpoints were hashed without its key.
  std::string recipe = recipe_of(batching);
  if (const size_t key = recipe.find("\"validation_split\""); key != recipe.npos)
    recipe.erase(key, recipe.find(',', key) + 1 - key);
  Fingerprint settings;
  settings.add(recipe).add(static_cast<int64_t>(trainer.seed()));
  for (const std::string& name : trainer.parameters()) settings.add(name);
  const std::optional<EarlyStopping>& rule = options.early_stopping;
  return {.validates = rule && (options.validation || options.validation_stream),
          .keeps_best = rule && rule->best,
          .options = recipe_of(options),
          .data = std::move(data),
          .recipe = Fingerprint().add(trainer.recipe()).text(),
          .settings = settings.text()};
}

Kinship compare(const DataFingerprint& before, const DataFingerprint& now) {
  const bool are_comparable =
      before.size > 0 && now.size > 0 && before.parts.empty() == now.parts.empty();
  if (!are_comparable || before == now) return Kinship::same;
  if (before.size != now.size) {
    const int64_t few = before.size / 20 + (now.parts.empty() ? 0 : 1);
    return std::abs(before.size - now.size) <= few ? Kinship::mended : Kinship::other;
  }
  size_t equal = 0;
  for (size_t i = 0; i < before.parts.size() && i < now.parts.size(); ++i)
    equal += before.parts[i] == now.parts[i];
  return 2 * equal >= now.parts.size() ? Kinship::mended : Kinship::other;
}

void require_same_job(const Stepper& trainer, const FitProgress& now, const FitRun& last) {
  const bool has_other_data = compare(last.data, now.run.data) != Kinship::same;
  // Hyperparameters may have been set during the run, so it has had two recipes.
  const bool has_other_recipe =
      now.follows_checkpoint && !last.recipe.empty() &&
      (last.settings != now.run.settings ||
       (last.recipe != now.run.recipe &&
        trainer.source().checkpoint.manifest->recipe != trainer.recipe()));
  require<InputError>(!has_other_data && !has_other_recipe,
                      "nothing would be trained, since the run has already had {} epoch(s), but "
                      "with {}\n  hint: ask for more epochs than that, or give the new job a "
                      "checkpoint of its own.",
                      now.position.epochs, has_other_data ? "other data" : "another recipe");
}

void require_same_judging(const FitRun& last, const FitRun& now) {
  if (last.options.empty()) return;
  require<InputError>(
      last.validates == now.validates,
      "early stopping has gone by the {} loss so far, but would now go by the {} "
      "loss\n  hint: give the same validation data as before, or switch it off with "
      "early_stopping=None or --patience 0.",
      last.validates ? "validation" : "training", now.validates ? "validation" : "training");
  require<InputError>(!last.keeps_best || now.keeps_best,
                      "the run has kept its best model in a file, which would now fall behind\n  "
                      "hint: give the path of the best model again, or switch early stopping off "
                      "with early_stopping=None or --patience 0.");
}

}  // namespace taut
