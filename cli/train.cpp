#include <fmt/core.h>

#include "commands.hpp"
#include "data.hpp"
#include "options.hpp"
#include "progress_bar.hpp"

namespace taut::cli {

void train_command(const TrainFlags& flags, const Report& report) {
  if (flags.output) check_writable(*flags.output);

  const Model model(flags.job.model);
  TrainerOptions options = trainer_options(flags.job, flags.training, model);
  options.seed = flags.seed;
  Trainer trainer(model, options);
  const Dataset data = open_data(flags.job.data, trainer.inputs());

  ProgressBar bar;
  const auto warn = [&](const std::string& message) {
    bar.clear();
    fmt::print(stderr, "warning: {}\n", message);
  };

  FitOptions fit{
      .batch_size = flags.job.batch_size, .epochs = flags.epochs, .shuffle = !flags.no_shuffle};
  if (!flags.validation.empty()) fit.validation = open_data(flags.validation, trainer.inputs());
  fit.on_warning = warn;
  fit.on_step = [&](const Progress& now) {
    // Said once training is under way, so that a job that cannot start shows only its error.
    if (!flags.output && now.epoch == 1 && now.step == 1) {
      warn("without -o, the trained model will not be saved");
    }
    bar.show(fmt::format("epoch {}/{}", now.epoch, flags.epochs), now.step, now.steps_per_epoch,
             fmt::format("loss {:#.5g}", now.loss));
  };
  fit.on_epoch = [&](const EpochReport& epoch) {
    bar.clear();
    report.epoch(epoch, flags.epochs);
  };

  const std::vector<EpochReport> history = trainer.fit(data, fit);
  if (flags.output) trainer.export_model(*flags.output);
  report.history(history);
}

}  // namespace taut::cli
