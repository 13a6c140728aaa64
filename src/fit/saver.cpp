#include "fit/saver.hpp"

namespace taut {

FitSaver::FitSaver(Stepper& trainer, std::optional<std::string> path)
    : trainer_(trainer), path_(std::move(path)) {
  if (path_ && trainer.ranks().team().rank == 0) claim_ = trainer.claim_checkpoint(*path_);
}

void FitSaver::save() {
  if (!path_) return;
  trainer_.save(*path_);
  saved_steps_ = trainer_.step_count();
}

void FitSaver::rescue(std::exception& error) {
  if (!path_) return;
  std::string footer;
  try {
    if (!is_abandoned_ && trainer_.has_unsaved_steps()) save();
  } catch (const Error& failure) {
    if (!std::string_view(error.what()).ends_with(failure.what()))
      footer = fmt::format("\n  The last steps could not be saved: {}", failure.what());
  }
  if (saved_steps_)
    footer += fmt::format("\n  The run is saved in \"{}\" up to step {}.", *path_, *saved_steps_);
  if (auto* own = dynamic_cast<Error*>(&error)) *own = Error(own->what() + footer);
}

}  // namespace taut
