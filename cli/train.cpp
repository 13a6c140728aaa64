#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "commands.hpp"
#include "data.hpp"
#include "options.hpp"
#include "progress_bar.hpp"

namespace taut::cli {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

/// Only the first is caught, so that a second one ends the process at once.
void catch_interruptions() {
  struct sigaction action = {};
  action.sa_handler = [](int) { is_interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

/// Beside the output, or else here under the model's name.
std::string checkpoint_path(const TrainFlags& flags) {
  if (flags.checkpoint) return *flags.checkpoint;
  std::filesystem::path path = flags.output ? std::filesystem::path(*flags.output)
                                            : std::filesystem::path(flags.job.model).filename();
  if (!flags.output && path.string().ends_with(".checkpoint.onnx")) return path;
  return path.replace_extension(".checkpoint.onnx");
}

void check_outputs(const TrainFlags& flags) {
  if (flags.output) check_writable(*flags.output);
  for (const auto& path : {flags.save_weights, flags.results}) {
    if (!path) continue;
    if (!path->ends_with(".safetensors") && !path->ends_with(".npz")) {
      throw UsageError(fmt::format(R"("{}" must end in .safetensors or .npz)", *path));
    }
    check_writable(*path);
  }
  if (flags.output && flags.output == flags.checkpoint) {
    throw UsageError("-o would overwrite the checkpoint; give them different paths");
  }
}

}  // namespace

void train_command(const TrainFlags& flags, const Report& report) {
  check_outputs(flags);
  ProgressBar bar;
  const auto warn = [&](const std::string& message) {
    bar.clear();
    fmt::print(stderr, "warning: {}\n", message);
  };

  const std::string checkpoint = checkpoint_path(flags);
  const bool is_saved = flags.checkpoint || flags.checkpoint_every > 0 || flags.resume;
  const bool has_checkpoint = std::filesystem::exists(checkpoint);
  const bool resumes = flags.resume && has_checkpoint;
  if (is_saved && has_checkpoint && !resumes &&
      !(std::filesystem::exists(flags.job.model) &&
        std::filesystem::equivalent(checkpoint, flags.job.model))) {
    throw Error(
        fmt::format("the checkpoint \"{}\" exists, and this run would overwrite it\n  hint: pass "
                    "--resume to go on from it, or remove it.",
                    checkpoint));
  }

  const Model model(resumes ? checkpoint : flags.job.model);
  TrainerOptions options = trainer_options(flags.job, flags.training, model);
  options.on_warning = warn;
  Trainer trainer(model, options);
  if (flags.load_weights && !resumes)
    trainer.load_weights(*flags.load_weights, !flags.partial_weights);
  const Dataset data = open_data(flags.job.data, trainer.inputs());
  const std::map<std::string, Keep> keep = keep_rules(flags.keep);
  trainer.steps({}, keep);  // Checks the names.
  Collector collector(keep);

  const int64_t steps_before = trainer.step_count();
  if (steps_before > 0) fmt::print(stderr, "resuming after step {}\n", steps_before);
  if (flags.resume && !resumes)
    warn(fmt::format(R"(there is no checkpoint "{}" yet, so this run starts afresh)", checkpoint));

  FitOptions fit{.batch_size = flags.job.batch_size,
                 .epochs = flags.epochs,
                 .epochs_are_total = true,
                 .shuffle = !flags.no_shuffle,
                 .checkpoint_every = flags.checkpoint_every};
  if (is_saved) fit.checkpoint = checkpoint;
  if (!flags.validation.empty()) fit.validation = open_data(flags.validation, trainer.inputs());
  fit.on_step = [&](const Progress& now) {
    // Said once training is under way, so that a job that cannot start shows only its error.
    if (!flags.output && !flags.save_weights && !is_saved &&
        trainer.step_count() == steps_before + 1) {
      warn("without -o, the trained model will not be saved");
    }
    if (flags.results) collector.add(now.results);
    bar.show(fmt::format("epoch {}/{}", now.epoch, flags.epochs), now.step, now.steps_per_epoch,
             fmt::format("loss {:#.5g}", now.loss));
  };
  fit.on_epoch = [&](const EpochReport& epoch) {
    bar.clear();
    report.epoch(epoch, flags.epochs);
  };
  bool is_stopped = false;
  fit.should_stop = [&] { return is_stopped = is_interrupted != 0; };

  catch_interruptions();
  const std::vector<EpochReport> history = trainer.fit(data, fit);
  bar.clear();
  if (is_stopped && !is_saved) trainer.save(checkpoint);
  if (flags.results) save_tensors(*flags.results, collector.results());
  if (is_stopped) {
    throw Error(
        fmt::format("interrupted after step {}, which is saved in \"{}\"\n  hint: the same command "
                    "with --resume goes on from there.",
                    trainer.step_count(), checkpoint));
  }
  if (history.empty())
    warn(fmt::format("the checkpoint has already had {} epoch(s), and --epochs counts those too",
                     flags.epochs));
  if (flags.output) trainer.export_model(*flags.output);
  if (flags.save_weights) trainer.save_weights(*flags.save_weights);
  report.history(history);
}

}  // namespace taut::cli
