#include "fit/saver.hpp"

namespace taut {

FitSaver::FitSaver(Stepper& trainer, std::optional<std::string> path)
    : trainer_(trainer), path_(std::move(path)), saved_steps_(trainer.step_count()) {
  if (path_ && trainer.ranks().team().rank == 0) claim_ = trainer.claim_checkpoint(*path_);
}

void FitSaver::save() {
  if (!path_) return;
  trainer_.save(*path_);
  saved_steps_ = trainer_.step_count();
  has_saved_ = true;
}

void FitSaver::rescue(std::exception& error) {
  if (!path_) return;
  const FitProgress progress = trainer_.progress();
  // A run that was refused for skipping every step would only be in the way of the next.
  const bool has_learnt = trainer_.step_count() > saved_steps_ &&
                          (progress.run.has_updated || progress.position.is_within_fit());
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
