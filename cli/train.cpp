#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <set>

#include "commands.hpp"
#include "data.hpp"
#include "options.hpp"
#include "progress_bar.hpp"

namespace taut::cli {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

volatile std::time_t interrupted_at = 0;

/// A later signal ends the process at once, but not one that is only an echo, as `timeout` sends.
void note_interruption(int signal) {
  const std::time_t now = std::time(nullptr);
  if (!is_interrupted) interrupted_at = now;
  is_interrupted = 1;
  if (now - interrupted_at < 2) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

bool is_same_file(const std::string& a, const std::string& b) {
  return std::filesystem::weakly_canonical(std::filesystem::absolute(a)) ==
         std::filesystem::weakly_canonical(std::filesystem::absolute(b));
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
  std::vector<std::string> paths = {checkpoint_path(flags)};
  for (const auto& path : {flags.output, flags.save_weights, flags.results}) {
    if (!path) continue;
    if (std::ranges::any_of(paths, [&](const auto& other) { return is_same_file(*path, other); })) {
      throw UsageError(fmt::format(R"(two of the files to write are both "{}")", *path));
    }
    paths.push_back(*path);
  }
}

/// For the checkpoint of an interrupted run that asked for none, which must not replace another's.
std::string unused_path(std::filesystem::path path) {
  const std::string stem = path.stem();
  for (int number = 2; std::filesystem::exists(path); ++number)
    path.replace_filename(fmt::format("{}.{}.onnx", stem, number));
  return path;
}

/// The steps' results. One that does not fit those before it must not end the training.
class Results {
 public:
  Results(std::map<std::string, Keep> keep, WarningHandler warn)
      : keep_(std::move(keep)), warn_(std::move(warn)) {}

  void add(const Tensors& step) {
    for (const auto& [name, value] : step) {
      try {
        collectors_.try_emplace(name, keep_).first->second.add({{name, value}});
      } catch (const InputError&) {
        if (!misfits_.insert(name).second) continue;
        warn_(fmt::format(
            R"(steps in which "{}" has another shape, as for a short batch, are left out of its results)",
            name));
      }
    }
  }

  /// A run that made no step leaves the file as it is.
  void save(const std::string& path) const {
    Tensors all;
    for (const auto& entry : collectors_) all.merge(entry.second.results());
    if (!all.empty()) save_tensors(path, all);
  }

 private:
  std::map<std::string, Keep> keep_;
  WarningHandler warn_;
  std::map<std::string, Collector> collectors_;
  std::set<std::string> misfits_;
};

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
  const bool goes_on_from_it = resumes || is_same_file(checkpoint, flags.job.model);
  if (is_saved && has_checkpoint && !goes_on_from_it) {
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
  Results results(keep, warn);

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
    if (flags.results) results.add(now.results);
    bar.show(fmt::format("epoch {}/{}", now.epoch, flags.epochs), now.step, now.steps_per_epoch,
             fmt::format("loss {:#.5g}", now.loss));
  };
  fit.on_epoch = [&](const EpochReport& epoch) {
    bar.clear();
    report.epoch(epoch, flags.epochs);
  };
  bool is_stopped = false;
  fit.should_stop = [&] { return is_stopped = is_interrupted != 0; };

  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, note_interruption);
  const std::vector<EpochReport> history = trainer.fit(data, fit);
  bar.clear();
  const std::string saved = is_saved || goes_on_from_it ? checkpoint : unused_path(checkpoint);
  if (is_stopped && !is_saved) trainer.save(saved);
  if (flags.results) results.save(*flags.results);
  if (is_stopped) {
    throw Error(fmt::format(
        "interrupted after step {}, which is saved in \"{}\"\n  hint: the same command with "
        "--resume{} goes on from there.",
        trainer.step_count(), saved, saved == checkpoint ? "" : " and that file as --checkpoint"));
  }
  if (history.empty()) {
    warn(
        fmt::format("nothing was trained: the checkpoint has already had {} epoch(s) or more, and "
                    "--epochs counts those. To start a new run from its weights, pass it as the "
                    "model with --weights-only.",
                    flags.epochs));
  }
  if (flags.output) trainer.export_model(*flags.output);
  if (flags.save_weights) trainer.save_weights(*flags.save_weights);
  report.history(history);
}

}  // namespace taut::cli
