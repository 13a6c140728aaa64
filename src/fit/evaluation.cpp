#include "fit/evaluation.hpp"

#include <cmath>

#include "data/batches.hpp"
#include "data/samples/scores.hpp"
#include "fit/bad_samples.hpp"
#include "fit/fit.hpp"
#include "fit/metrics.hpp"
#include "fit/validation.hpp"
#include "options/json.hpp"
#include "runtime/interruption.hpp"
#include "train/objective.hpp"

namespace taut {
namespace {

/// Only the plain mean of the next tokens' negative log-likelihoods is a perplexity's logarithm.
bool has_perplexity(const Loss& loss) {
  const auto* own = std::get_if<CrossEntropy>(&loss);
  return own && own->shift.value_or(false) && own->label_smoothing == 0 &&
         own->class_weights.empty();
}

double binary_threshold(const Stepper& trainer) {
  const auto* loss = std::get_if<BinaryCrossEntropy>(&trainer.options().loss);
  return loss && (!loss->from_logits || are_probabilities(trainer.source().model, {loss->logits}))
             ? 0.5
             : 0;
}

}  // namespace

std::map<std::string, double> evaluate_data(Stepper& trainer, const Dataset& data,
                                            const FitOptions& options) {
  validated(options);
  const Loss& loss = trainer.options().loss;
  const int64_t batch = options.batch_size ? choose_batch_size(trainer, options.batch_size)
                                           : batch_size_for_texts(trainer, data);
  const int64_t size = batch / trainer.options().accumulate;
  Batches batches(consumer_of(trainer, data), data, {size, size}, options, "validation");
  if (batches.pads()) trainer.expect_programs(batches.example_count());

  const std::vector<std::string> truth = truth_names(loss);
  const Shapes shapes = data.shapes();
  PredictionMetrics predictions(loss);
  // Each of several ranks sees only its own predictions, and a padded target would count.
  const bool predicts = trainer.ranks().team().is_alone() && !truth.empty() &&
                        shapes.contains(truth[0]) &&
                        predictions.applies_to(shapes.at(truth[0]).size()) &&
                        (shapes.at(truth[0]).size() == 1 || !options.padding.contains(truth[0]));
  const double threshold = binary_threshold(trainer);

  ValidationTotals totals;
  FitPosition at;
  // A fixed shuffle puts samples of like lengths together, which spares most of the padding.
  batches.start(at, batches.bucket_count() > 1 ? std::optional<uint64_t>(0) : std::nullopt);
  while (const std::optional<Feed::Batch> own = batches.next(at)) {
    totals.add(*own, [&](const Tensors& tensors) {
      Tensors results = naming_bad_samples(trainer, batches, *own, "evaluation", [&] {
        return predicts ? trainer.evaluate_with_prediction(tensors)
                        : trainer.evaluate(tensors, own->micro_batches, own->is_filler);
      });
      if (predicts && &tensors == &own->tensors) {
        predictions.add(results.at(prediction_name(loss)), tensors.at(truth[0]), own->size,
                        threshold);
      }
      return results;
    });
    check_interruption();
    if (options.on_step)
      options.on_step({1, ceil_div(at.samples_done, size), *batches.count_from({})});
  }

  EpochReport report;
  totals.write_to(report);
  std::map<std::string, double> metrics = {{"loss", report.validation_loss.value_or(0)}};
  if (report.validation_accuracy) metrics["accuracy"] = *report.validation_accuracy;
  if (has_perplexity(loss)) metrics["perplexity"] = std::exp(metrics["loss"]);
  predictions.write_to(metrics);
  return metrics;
}

}  // namespace taut
