#include "commands.hpp"
#include "data.hpp"
#include "options.hpp"
#include "progress_bar.hpp"
#include "samples.hpp"
#include "taut/world.hpp"

namespace taut::cli {

void evaluate_command(const EvaluateFlags& flags, const Report& report) {
  const Model model = flags.job.model.open();
  const std::optional<Samples> samples =
      read_job_samples(flags.job, model, ReadOptions::Use::evaluation);
  TrainerOptions job = trainer_options(flags.job, model, samples);
  // Weights of 16 bits would be widened if they were to be trained, as adapters may need them to
  // be.
  if (!job.adapters) job.repair = false, job.freeze = {"*"};
  Trainer trainer(model, job);

  const bool leads = world().rank == 0;
  ProgressBar bar;
  FitOptions options = {.batch_size = flags.batch_size};
  options.on_step = [&](const Progress& now) {
    if (leads) bar.show("batch", now.step, now.steps_per_epoch);
  };
  const std::map<std::string, double> metrics =
      trainer.evaluate_on(samples ? samples->data : open_data(flags.job.data), options);
  bar.clear();
  if (leads) report.metrics(metrics);
}

}  // namespace taut::cli
