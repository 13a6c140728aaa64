#include <fmt/ranges.h>

#include <algorithm>

#include "commands.hpp"
#include "data.hpp"
#include "option_flags.hpp"
#include "options.hpp"
#include "output_paths.hpp"
#include "samples.hpp"
#include "taut/world.hpp"

namespace taut::cli {
namespace {

/// Plans for --shape, or else for the first batch of --data, which is all of it by default.
template <class Compiler>
Plan plan_for(Compiler& compiler, const PlanFlags& flags, const std::optional<Samples>& samples,
              std::optional<int64_t> batch_size) {
  if (flags.job.data.empty()) return compiler.plan(parse_shapes(flags.shapes, compiler.inputs()));
  const Feeding data = choose_arrays(samples ? samples->data : open_data(flags.job.data),
                                     compiler.inputs(), compiler.optional_inputs());
  const Paddings paddings = fixed_lengths(data.samples, compiler.inputs());
  return compiler.plan(batch_size ? read_first(data, *batch_size, paddings)
                                  : read_all(data, paddings));
}

/// A plan is for training as soon as anything is given that inference does not take.
bool asks_for_training(const JobFlags& job) {
  GivenFlags others = job.given;
  for (const OptionFlag& flag : list_flags<PredictorOptions>()) {
    if (flag.name != "mode") others.erase(flag.name);
  }
  return !others.empty() || job.config.is_for_training || job.weights_only || job.probabilities ||
         job.log_probs;
}

}  // namespace

void plan_command(const PlanFlags& flags, const Report& report) {
  if (world().rank == 0) check_outputs(flags);
  const Model model = flags.job.model.open();
  PlanReport result = {.is_training = asks_for_training(flags.job),
                       .shows_schedule = flags.schedule,
                       .tensors = flags.tensors};
  using Use = ReadOptions::Use;
  const std::optional<Samples> samples =
      read_job_samples(flags.job, model, result.is_training ? Use::training : Use::prediction);
  if (result.is_training) {
    const TrainerOptions options = trainer_options(flags.job, model, samples);
    Trainer trainer(model, options);
    // The plan is for the first replica's share, which is the largest.
    const int64_t count = options.accumulate, replicas = trainer.replicas();
    const std::optional<int64_t> size =
        flags.batch_size ? flags.batch_size : trainer.fit_options().batch_size;
    const int64_t micro =
        (samples && !size ? trainer.batch_size_for(*samples) : trainer.batch_size(size)) / count;
    result.plan = plan_for(trainer, flags, samples, count * ((micro + replicas - 1) / replicas));
    if (const auto cuts = trainer.pipeline_cuts(); !cuts.empty() && world().rank == 0)
      fmt::print(stderr, "the stages are cut at {}; this is stage 0's plan\n", cuts);
    if (world().rank > 0 && trainer.replica() == 0)
      fmt::print(stderr, "stage {} needs {}\n", world().rank,
                 format_bytes(result.plan.total_bytes));
    if (world().rank > 0) return;
  } else {
    Predictor predictor(model, predictor_options(flags.job));
    result.plan = plan_for(predictor, flags, samples, flags.batch_size);
  }
  if (flags.report) result.plan.save_report(*flags.report, last_name_of(flags.job.model.path));
  if (flags.schedule || !flags.tensors.empty())
    result.schedule = experimental::schedule(result.plan);
  report.plan(result);
}

}  // namespace taut::cli
