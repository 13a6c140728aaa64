#include <fmt/core.h>

#include <filesystem>

#include "commands.hpp"
#include "data.hpp"
#include "interruption.hpp"
#include "options.hpp"
#include "output_paths.hpp"
#include "progress_bar.hpp"
#include "results.hpp"
#include "taut/world.hpp"

namespace taut::cli {
namespace {

/// The trainer has its own copy of the graph, so the model's is not kept.
Trainer open_trainer(const TrainFlags& flags, const Model& model, const WarningHandler& warn) {
  TrainerOptions options = trainer_options(flags.job, flags.training, model);
  options.on_warning = warn;
  options.profile = flags.profile.is_wanted() || flags.report;
  return Trainer(model, options);
}

}  // namespace

void train_command(const TrainFlags& flags, const Report& report) {
  // The other ranks neither print nor write.
  const bool leads = world().rank == 0;
  if (leads) check_outputs(flags);
  ProgressBar bar;
  const auto warn_here = [&](const std::string& message) {
    bar.clear();
    fmt::print(stderr, "warning: {}\n", message);
  };
  const auto warn = [&](const std::string& message) {
    if (leads) warn_here(message);
  };

  const std::string checkpoint = checkpoint_path(flags);
  const bool is_saved = flags.checkpoint || flags.checkpoint_every > 0 || flags.resume;
  const bool has_checkpoint = std::filesystem::exists(checkpoint);
  const bool resumes = flags.resume && has_checkpoint;
  std::error_code missing;
  const bool goes_on_from_it =
      resumes || std::filesystem::equivalent(checkpoint, flags.job.model, missing);
  if (is_saved && has_checkpoint && !goes_on_from_it) {
    throw Error(
        fmt::format("the checkpoint \"{}\" exists, and this run would overwrite it\n  hint: pass "
                    "--resume to go on from it, or remove it.",
                    checkpoint));
  }

  Trainer trainer = open_trainer(flags, resumes ? checkpoint : flags.job.model, warn_here);
  if (flags.load_weights && !resumes)
    trainer.load_weights(*flags.load_weights, !flags.partial_weights);
  if (flags.load_adapters && !resumes) trainer.load_adapters(*flags.load_adapters);
  if (flags.save_adapters && trainer.adapter_names().empty())
    throw UsageError("--save-adapters needs --lora-rank, or a checkpoint that was made with it");
  const Dataset data = open_data(flags.job.data, trainer.inputs());
  const std::map<std::string, Keep> keep = keep_rules(flags.keep);
  trainer.steps({}, keep);  // Checks the names.
  Results results(keep, warn);

  if (!flags.job.fetch.empty() && trainer.replicas() > 1)
    warn("of each fetched tensor, --results gets only the first replica's samples");

  const int64_t steps_before = trainer.step_count();
  if (leads && steps_before > 0) fmt::print(stderr, "resuming after step {}\n", steps_before);
  if (flags.resume && !resumes)
    warn(fmt::format(R"(there is no checkpoint "{}" yet, so this run starts afresh)", checkpoint));

  FitOptions fit = fit_options(flags);
  if (is_saved) fit.checkpoint = checkpoint;
  if (!flags.validation.empty()) fit.validation = open_data(flags.validation, trainer.inputs());
  // If `fit` returns in the middle of an epoch, this rank or another was interrupted.
  bool is_stopped = false;
  fit.on_step = [&](const Progress& now) {
    is_stopped = true;
    if (!leads) return;
    // Said once training is under way, so that a job that cannot start shows only its error.
    if (!flags.output && !flags.save_weights && !flags.save_adapters && !flags.best && !is_saved &&
        trainer.step_count() == steps_before + 1) {
      warn("without -o, the trained model will not be saved");
    }
    if (flags.results) results.add(now.results);
    bar.show(fmt::format("epoch {}/{}", now.epoch, flags.epochs), now.step, now.steps_per_epoch,
             fmt::format("loss {:#.5g}", now.loss));
  };
  fit.on_epoch = [&](const EpochReport& epoch) {
    is_stopped = false;
    bar.clear();
    if (leads) report.epoch(epoch, flags.epochs);
  };
  fit.should_stop = is_interrupted;

  catch_interruptions();
  const std::vector<EpochReport> history = trainer.fit(data, fit);
  bar.clear();
  const std::string saved = is_saved || goes_on_from_it ? checkpoint : unused_path(checkpoint);
  if (is_stopped && !is_saved) trainer.save(saved);
  if (leads && flags.results) results.save(*flags.results);
  if (is_stopped) {
    throw Error(fmt::format(
        "interrupted after step {}, which is saved in \"{}\"\n  hint: the same command with "
        "--resume{} goes on from there.",
        trainer.step_count(), saved, saved == checkpoint ? "" : " and that file as --checkpoint"));
  }
  if (history.empty()) {
    warn(fmt::format(
        "nothing was trained: the checkpoint has {}already had {} epoch(s) or more, and "
        "--epochs counts those. To start a new run from its weights, pass it as the "
        "model with --weights-only.",
        flags.patience ? "run out of patience or " : "", flags.epochs));
  }
  if (flags.output) trainer.export_model(*flags.output);
  if (flags.save_weights) trainer.save_weights(*flags.save_weights);
  if (flags.save_adapters) trainer.save_adapters(*flags.save_adapters);
  if (!leads) return;
  if (flags.profile.trace) trainer.profile().save_trace(*flags.profile.trace);
  report.history(history,
                 flags.profile.is_printed ? std::optional(trainer.profile()) : std::nullopt);
}

}  // namespace taut::cli
