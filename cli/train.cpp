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

/// Where a run is saved.
struct CheckpointFile {
  explicit CheckpointFile(const TrainFlags& flags)
      : path(checkpoint_path(flags)),
        is_wanted(flags.checkpoint || flags.checkpoint_every > 0 || flags.resume) {
    const bool exists = std::filesystem::exists(path);
    std::error_code missing;
    is_the_model = std::filesystem::equivalent(path, flags.job.model, missing);
    is_resumed = flags.resume && exists;
    if (!is_wanted || !exists || is_resumed || is_the_model) return;
    throw Error(
        fmt::format("the checkpoint \"{}\" exists, and this run would overwrite it\n  hint: pass "
                    "--resume to go on from it, or remove it.",
                    path));
  }

  std::string path;
  /// If it is not wanted, it is written only when the run is cut short.
  bool is_wanted;
  bool is_the_model = false, is_resumed = false;
};

/// The trainer has its own copy of the graph, so the model's is not kept.
Trainer open_trainer(const TrainFlags& flags, const CheckpointFile& checkpoint,
                     const WarningHandler& warn) {
  const Model model(checkpoint.is_resumed ? checkpoint.path : flags.job.model);
  if (checkpoint.is_resumed && !checkpoint.is_the_model) {
    std::vector<std::string> weight_files;
    for (const auto& path : {flags.load_weights, flags.load_adapters}) {
      if (path) weight_files.push_back(*path);
    }
    check_origin(model, flags.job.model, weight_files);
  }
  TrainerOptions options = trainer_options(flags.job, flags.training, model);
  options.on_warning = warn;
  options.profile = flags.profile.is_wanted() || flags.report;
  Trainer trainer(model, options);
  if (checkpoint.is_resumed) return trainer;
  if (flags.load_weights) trainer.load_weights(*flags.load_weights, !flags.partial_weights);
  if (flags.load_adapters) trainer.load_adapters(*flags.load_adapters);
  return trainer;
}

/// Saves a run that has failed, unless `fit` has done so. Returns what to add to the error.
std::string rescue(const Trainer& trainer, const CheckpointFile& checkpoint) try {
  if (checkpoint.is_wanted)
    return std::filesystem::exists(checkpoint.path) ? "\n  With --resume, it goes on from there."
                                                    : "";
  const std::string path = checkpoint.is_the_model ? checkpoint.path : unused_path(checkpoint.path);
  trainer.save(path);
  return fmt::format(
      "\n  The run is saved in \"{}\" up to step {}.\n  With --resume{}, it goes on from there.",
      path, trainer.step_count(), path == checkpoint.path ? "" : " and that file as --checkpoint");
} catch (const Error& failure) {
  return fmt::format("\n  The run could not be saved: {}", failure.what());
}

/// Whether the user has said what the run is for. Otherwise it would be lost.
bool names_a_product(const TrainFlags& flags) {
  return flags.output || flags.save_weights || flags.save_adapters || flags.best || flags.results ||
         flags.report || flags.profile.is_wanted();
}

void write_outputs(const TrainFlags& flags, const Trainer& trainer) {
  if (flags.output) trainer.export_model(*flags.output);
  if (flags.save_weights) trainer.save_weights(*flags.save_weights);
  if (flags.save_adapters) trainer.save_adapters(*flags.save_adapters);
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

  const CheckpointFile checkpoint(flags);
  Trainer trainer = open_trainer(flags, checkpoint, warn_here);
  if (flags.save_adapters && trainer.adapter_names().empty())
    throw UsageError("--save-adapters needs --lora-rank, or a checkpoint that was made with it");
  const Dataset data = open_data(flags.job.data);
  const std::map<std::string, Keep> keep = keep_rules(flags.keep);
  trainer.steps({}, keep);  // Checks the names.
  Results results(keep);

  if (!flags.job.fetch.empty() && trainer.replicas() > 1)
    warn("of each fetched tensor, --results gets only the first replica's samples");

  const int64_t steps_before = trainer.step_count();
  if (leads && steps_before > 0) fmt::print(stderr, "resuming after step {}\n", steps_before);
  if (flags.resume && !checkpoint.is_resumed && steps_before == 0) {
    warn(fmt::format(R"(there is no checkpoint "{}" yet, so this run starts afresh)",
                     checkpoint.path));
  }

  FitOptions fit = fit_options(flags, trainer);
  if (checkpoint.is_wanted) fit.checkpoint = checkpoint.path;
  if (leads && !names_a_product(flags)) check_writable(checkpoint.path);
  if (!flags.validation.empty()) fit.validation = open_data(flags.validation);
  fit.on_step = [&](const Progress& now) {
    if (!leads) return;
    if (flags.results) results.add(now.results);
    bar.show(fmt::format("epoch {}/{}", now.epoch, fit.epochs), now.step, now.steps_per_epoch,
             fmt::format("loss {:#.5g}", now.loss));
  };
  fit.on_epoch = [&](const EpochReport& epoch) {
    bar.clear();
    if (leads) report.epoch(epoch, fit.epochs);
  };

  catch_interruptions();
  std::vector<EpochReport> history;
  try {
    history = trainer.fit(data, fit);
    bar.clear();
    write_outputs(flags, trainer);
    if (!names_a_product(flags) && !checkpoint.is_wanted && !history.empty()) {
      const std::string path = unused_path(checkpoint.path);
      trainer.save(path);
      if (leads) fmt::print(stderr, "without -o, the trained model is saved in \"{}\"\n", path);
    }
  } catch (std::exception& error) {
    // A run that has diverged is neither finished nor to be resumed.
    if (trainer.step_count() == steps_before || (history.empty() && !trainer.has_unfinished_fit()))
      throw;
    const std::string footer = rescue(trainer, checkpoint);
    if (auto* own = dynamic_cast<Error*>(&error)) *own = Error(own->what() + footer);
    if (leads && flags.results) results.save(*flags.results);
    throw;
  }
  if (history.empty()) {
    warn(fmt::format(
        "nothing was left to train: the checkpoint has {}already had {} epoch(s) or more, and "
        "--epochs counts those. To start a new run from its weights, pass it as the "
        "model with --weights-only.",
        fit.early_stopping ? "run out of patience or " : "", fit.epochs));
  }
  if (!leads) return;
  if (flags.results) results.save(*flags.results);
  if (flags.profile.trace) trainer.profile().save_trace(*flags.profile.trace);
  report.history(history,
                 flags.profile.is_printed ? std::optional(trainer.profile()) : std::nullopt);
}

}  // namespace taut::cli
