#include "api/fit_saver.hpp"

#include <filesystem>

#include "api/checkpoint.hpp"
#include "base/paths.hpp"

namespace taut {
namespace {

bool may_replace(const TrainerState& trainer, const std::string& path) try {
  std::error_code absent;
  if (std::filesystem::file_size(path, absent) == 0 || absent) return true;
  const onnx::Model found = onnx::read_model(path);
  if (read_manifest(found)) return trainer.own_checkpoints.contains(checkpoint_mark(found));
  // A model may be trained in place.
  const std::string& source = trainer.session.source().model.path;
  return !source.empty() && is_same_file(source, path);
} catch (const Error&) {
  return false;
}

}  // namespace

FitSaver::FitSaver(TrainerState& trainer, std::optional<std::string> path)
    : trainer_(trainer), path_(std::move(path)) {
  const std::scoped_lock turn(trainer.turn);
  saved_steps_ = trainer.optimization.steps();
  if (!path_ || trainer.recipe.team.rank > 0) return;
  auto lock = std::make_unique<CheckpointLock>(*path_);
  require<InputError>(may_replace(trainer, *path_),
                      "the checkpoint \"{}\" exists, but this run did not write it and would "
                      "overwrite it\n  hint: to go on from it, open it as the model. Otherwise "
                      "remove it, or choose another path.",
                      *path_);
  trainer.checkpoint_lock = std::move(lock);
}

FitSaver::~FitSaver() {
  const std::scoped_lock turn(trainer_.turn);
  trainer_.checkpoint_lock.reset();
}

void FitSaver::save() {
  if (!path_) return;
  const std::scoped_lock turn(trainer_.turn);
  trainer_.save(*path_);
  saved_steps_ = trainer_.optimization.steps();
  has_saved_ = true;
}

void FitSaver::rescue(std::exception& error) {
  if (!path_) return;
  std::unique_lock turn(trainer_.turn);
  // A run that was refused for skipping every step would only be in the way of the next.
  const bool has_learnt = trainer_.optimization.steps() > saved_steps_ &&
                          (trainer_.run.has_updated || trainer_.position.is_within_fit());
  turn.unlock();
  std::string footer;
  try {
    if (has_learnt) save();
  } catch (const Error& failure) {
    if (!std::string_view(error.what()).ends_with(failure.what()))
      footer = fmt::format("\n  The last steps could not be saved: {}", failure.what());
  }
  if (has_saved_)
    footer += fmt::format("\n  The run is saved in \"{}\" up to step {}.", *path_, saved_steps_);
  if (auto* own = dynamic_cast<Error*>(&error)) *own = Error(own->what() + footer);
}

}  // namespace taut
