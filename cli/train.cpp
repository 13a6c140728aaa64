#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

#include "commands.hpp"
#include "data.hpp"
#include "interruption.hpp"
#include "options.hpp"
#include "output_paths.hpp"
#include "progress_bar.hpp"
#include "results.hpp"
#include "samples.hpp"
#include "taut/world.hpp"
#include "tuning_rates.hpp"

namespace taut::cli {
namespace {

/// Where a run is saved.
struct CheckpointFile {
  CheckpointFile(const TrainFlags& flags, const FitOptions& named)
      : path(checkpoint_path(flags, named)),
        is_wanted(named.checkpoint || named.checkpoint_every > 0 || flags.resume) {
    const bool exists = std::filesystem::exists(path);
    std::error_code missing;
    is_the_model = std::filesystem::equivalent(path, flags.job.model.path, missing);
    is_resumed = flags.resume && exists;
    if (!is_wanted || !exists || is_resumed || is_the_model) return;
    throw Error(
        fmt::format("the checkpoint \"{}\" exists, and this run would overwrite it\n  hint: pass "
                    "--resume to go on from it, or remove it.",
                    path));
  }

  std::string path;
  /// A checkpoint that is not wanted is written only if the run would otherwise be lost.
  bool is_wanted;
  bool is_the_model = false, is_resumed = false;
};

/// What is read before the trainer opens, since rows decide its loss and its head.
struct EarlyData {
  std::optional<Samples> samples;
  std::optional<Dataset> validation;
};

/// The trainer has its own copy of the graph, so the model's is not kept.
Trainer open_trainer(const TrainFlags& flags, const CheckpointFile& checkpoint, bool has_report,
                     const WarningHandler& warn, EarlyData& data) {
  const Model model = checkpoint.is_resumed ? Model(checkpoint.path) : flags.job.model.open();
  if (checkpoint.is_resumed && !checkpoint.is_the_model) {
    std::vector<std::string> weight_files;
    for (const auto& path : {flags.load_weights, named_adapters(flags.job)}) {
      if (path) weight_files.push_back(*path);
    }
    check_origin(model, flags.job.model.open(), weight_files);
  }
  const bool leads = world().rank == 0;
  const WarningHandler warn_once = leads ? warn : [](const std::string&) {};
  data.samples = read_job_samples(flags.job, model, ReadOptions::Use::training, warn_once);
  if (!flags.validation.empty())
    data.validation = open_validation(flags, model, data.samples, warn_once);
  TrainerOptions options = trainer_options(flags.job, model, data.samples);
  if (!checkpoint.is_resumed && std::filesystem::is_directory(flags.job.model.path) &&
      !names_a_rate(flags.job))
    use_tuning_rates(options);
  options.on_warning = warn;
  options.profile = flags.profile.is_wanted() || has_report;
  if (checkpoint.is_resumed) options.adapters.reset();
  Trainer trainer(model, options);
  if (leads && data.samples) fmt::print(stderr, "{}", describe_choices(*data.samples, options));
  if (checkpoint.is_resumed || !flags.load_weights) return trainer;
  trainer.load_weights(*flags.load_weights, !flags.partial_weights);
  // The file of weights may have had adapters too.
  if (options.adapters) trainer.load_adapters(*options.adapters);
  return trainer;
}

/// Not all adapters can be written for PEFT, which the user should learn before they are trained.
void try_saving_for_peft(const Trainer& trainer) {
  std::string folder = std::filesystem::temp_directory_path() / "taut-XXXXXX";
  if (!::mkdtemp(folder.data())) throw Error(fmt::format(R"(cannot write "{}")", folder));
  const std::shared_ptr<void> remove(nullptr, [&](void*) { std::filesystem::remove_all(folder); });
  trainer.save_adapters(folder + '/');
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

void write_outputs(const TrainFlags& flags, const Trainer& trainer) {
  if (flags.output) trainer.export_model(*flags.output);
  if (flags.save_weights) trainer.save_weights(*flags.save_weights);
  if (flags.save_adapters) trainer.save_adapters(*flags.save_adapters);
}

}  // namespace

void train_command(const TrainFlags& flags, const Report& report) {
  // The other ranks neither print nor write.
  const bool leads = world().rank == 0;
  const FitOptions named = named_files(flags.job);
  if (leads) check_outputs(flags, named);
  // A run that names no product would be lost.
  const bool names_a_product = flags.output || flags.save_weights || flags.save_adapters ||
                               named.early_stopping->best || flags.results || named.report ||
                               flags.profile.is_wanted();
  ProgressBar bar;
  const auto warn_here = [&](const std::string& message) {
    bar.clear();
    fmt::print(stderr, "warning: {}\n", message);
  };
  const auto warn = [&](const std::string& message) {
    if (leads) warn_here(message);
  };

  const CheckpointFile checkpoint(flags, named);
  EarlyData early;
  Trainer trainer = open_trainer(flags, checkpoint, named.report.has_value(), warn_here, early);
  if (flags.save_adapters && trainer.adapter_names().empty())
    throw UsageError("--save-adapters needs --lora-rank, or a checkpoint that was made with it");
  if (flags.save_adapters && flags.save_adapters->ends_with('/')) try_saving_for_peft(trainer);
  const Dataset data = early.samples ? early.samples->data : open_data(flags.job.data);
  const std::map<std::string, Keep> keep = keep_rules(flags.keep);
  trainer.steps({}, keep);  // Checks the names.
  Results results(keep);

  if (flags.job.given.contains("fetch") && trainer.replicas() > 1)
    warn("of each fetched tensor, --results gets only the first replica's samples");

  const int64_t steps_before = trainer.step_count();
  if (leads && steps_before > 0) fmt::print(stderr, "resuming after step {}\n", steps_before);
  if (flags.resume && !checkpoint.is_resumed && steps_before == 0) {
    warn(fmt::format(R"(there is no checkpoint "{}" yet, so this run starts afresh)",
                     checkpoint.path));
  }

  FitOptions fit = fit_options(flags.job, trainer);
  if (checkpoint.is_wanted) fit.checkpoint = checkpoint.path;
  if (leads && !names_a_product) check_writable(checkpoint.path);
  fit.validation = early.validation;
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
  History history;
  try {
    history = early.samples ? trainer.fit(*early.samples, fit) : trainer.fit(data, fit);
    bar.clear();
    write_outputs(flags, trainer);
    if (!names_a_product && !checkpoint.is_wanted && !history.empty()) {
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
    if (leads && flags.results) std::move(results).save(*flags.results);
    throw;
  }
  const bool is_out_of_patience = history.stop_reason == StopReason::early_stopping;
  if (history.empty()) {
    warn(fmt::format(
        "nothing was left to train: the checkpoint has {}. To start a new run from its weights, "
        "pass it as the model with --weights-only.",
        is_out_of_patience
            ? "run out of patience"
            : fmt::format("already had {} epoch(s) or more, and --epochs counts those",
                          fit.epochs)));
  } else if (leads && is_out_of_patience) {
    fmt::print(stderr, "stopped early, since the loss has not fallen for {} epoch(s)\n",
               fit.early_stopping->patience);
  }
  if (!leads) return;
  if (flags.results) std::move(results).save(*flags.results);
  if (flags.profile.trace) trainer.profile().save_trace(*flags.profile.trace);
  report.history(history,
                 flags.profile.is_printed ? std::optional(trainer.profile()) : std::nullopt);
}

}  // namespace taut::cli
