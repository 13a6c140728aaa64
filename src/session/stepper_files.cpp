// The methods with which a Stepper's state is read, set and written to files.

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/paths.hpp"
#include "formats/peft.hpp"
#include "session/checkpoint.hpp"
#include "session/export.hpp"
#include "session/peft_weights.hpp"
#include "session/spread_state.hpp"
#include "session/stepper.hpp"

namespace taut {
namespace {

bool may_replace(const std::string& path, const std::set<std::string>& own_checkpoints,
                 const std::string& model) try {
  std::error_code absent;
  if (std::filesystem::file_size(path, absent) == 0 || absent) return true;
  const onnx::Model found = onnx::read_model(path);
  if (read_manifest(found)) return own_checkpoints.contains(checkpoint_mark(found));
  // A model may be trained in place.
  return !model.empty() && is_same_file(model, path);
} catch (const Error&) {
  return false;
}

}  // namespace

std::vector<std::string> Stepper::adapter_names() const {
  const Tuning& tuning = source().tuning;
  if (!tuning.lora) return {};
  std::vector<std::string> names = parameters_;
  for (const auto& [name, role] : evaluation_.state) {
    // This includes the new ones that have since been frozen.
    if ((is_new_weight(tuning, name) || role == Role::statistic) && !evaluation_.trains(name))
      names.push_back(name);
  }
  return names;
}

Tensor Stepper::weight(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  return fetch_weight(*ranks_, session_.weights(), session_.weights().own_name(name));
}

void Stepper::set_weight(const std::string& name, const Tensor& value) {
  const std::scoped_lock lock(mutex_);
  const std::string own = session_.weights().own_name(name);
  note_changes({own});
  ranks_->together(fmt::format("set the weight \"{}\"", own),
                   [&] { session_.weights().write(own, value); });
  equalize_weights(*ranks_, session_, {own});
}

void Stepper::require_finite_here(std::string_view consequence) const {
  // A step with a finite loss can still have such gradients, which only the next loss shows.
  for (const auto& [name, role] : training_.state) {
    if (role != Role::statistic && !training_.trains(name)) continue;
    require<InputError>(!session_.weights().is_ruined(name),
                        "after step {}, the weight \"{}\" is not finite{}\n  hint: try a lower "
                        "learning rate; with clipping, a step whose gradients are not finite is "
                        "skipped.",
                        optimizer_.steps(), name, consequence);
  }
}

void Stepper::require_finite_weights() const {
  const std::scoped_lock lock(mutex_);
  ranks_->together("check the weights", [&] { require_finite_here(""); });
}

void Stepper::write(const std::string& path, const UpdatePlan* update,
                    const std::function<void()>& writer) {
  try {
    session_.make_room();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // A full offload disk must not stop a save.
  }
  write_on_first_rank(*ranks_, session_.weights(), update, path, [&] {
    require_source_kept(session_, path);
    require_finite_here(fmt::format(", so \"{}\" is left as it was", path));
    writer();
  });
}

void Stepper::save_weights(const std::string& path, const std::vector<std::string>& names) {
  const std::scoped_lock lock(mutex_);
  write(path, nullptr, [&] { write_weight_file(session_, path, names); });
}

void Stepper::save_for_peft(const std::string& folder) {
  const std::scoped_lock lock(mutex_);
  write(folder, nullptr, [&] { write_peft_weights(session_, folder, adapter_names()); });
}

void Stepper::load_weights(const std::string& path, const std::vector<std::string>& names,
                           Match match) {
  const std::scoped_lock lock(mutex_);
  // A load that fails may still have set some.
  note_changes(names);
  std::vector<std::string> loaded;
  ranks_->together("load weights",
                   [&] { loaded = read_weight_file(session_, path, names, match); });
  equalize_weights(*ranks_, session_, loaded);
  if (optimizer_.steps() == saved_steps_)
    origin_.weights.push_back(fingerprint_of_file(adapter_file(path)));
}

void Stepper::export_model(const std::string& path, const std::vector<std::string>& outputs) {
  const std::scoped_lock lock(mutex_);
  write(path, nullptr, [&] { write_export(session_, path, outputs, data_record_); });
}

void Stepper::save(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  require<InputError>(refusal_.empty(), "{}", refusal_);
  write(path, &training_.recipe.update, [&] {
    if (model_print_) origin_.model = std::exchange(model_print_, {})->text();
    RunOrigin origin = origin_;
    if (!resumed_mark_.empty() && !is_same_file(source().model.path, path))
      origin.checkpoint = resumed_mark_;
    std::shared_ptr<CheckpointLock> claim = claim_.lock();
    if (!claim || !claim->guards(path)) claim = std::make_shared<CheckpointLock>(path);
    Manifest manifest = {.seed = seed_,
                         .position = progress_.position,
                         .stopped = {training_.stopped.begin(), training_.stopped.end()},
                         .best_epoch = progress_.best_epoch,
                         .tuning = source().tuning,
                         .recipe = current_recipe(),
                         .origin = origin,
                         .run = progress_.run};
    own_checkpoints_.insert(
        write_checkpoint(session_, optimizer_, std::move(manifest), data_record_, path));
  });
  saved_steps_ = optimizer_.steps();
}

std::string Stepper::data_record() const {
  const std::scoped_lock lock(mutex_);
  return data_record_;
}

void Stepper::set_data_record(std::string record) {
  const std::scoped_lock lock(mutex_);
  data_record_ = std::move(record);
}

bool Stepper::has_unsaved_steps() const {
  const std::scoped_lock lock(mutex_);
  return optimizer_.steps() > saved_steps_;
}

std::shared_ptr<CheckpointLock> Stepper::claim_checkpoint(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  auto claim = std::make_shared<CheckpointLock>(path);
  require<InputError>(may_replace(path, own_checkpoints_, source().model.path),
                      "the checkpoint \"{}\" exists, but this run did not write it and would "
                      "overwrite it\n  hint: to go on from it, open it as the model. Otherwise "
                      "remove it, or choose another path.",
                      path);
  claim_ = claim;
  return claim;
}

}  // namespace taut
