#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "import/preparation/former_names.hpp"
#include "taut/trainer.hpp"
#include "train/loss_scaler.hpp"
#include "train/optimizer.hpp"

namespace taut {

/// The host's side of the optimizer: each weight's settings, the counts and the loss scale, and
/// from those the numbers that each step is fed.
class HostOptimizer {
 public:
  /// `updates` has each trained weight, with the number of updates that its state has seen.
  HostOptimizer(const TrainerOptions& options, const std::map<std::string, int64_t>& updates,
                const FormerNames& names);

  const UpdatePlan& plan() const { return plan_; }
  int64_t steps() const { return steps_; }
  int64_t updates_of(const std::string& weight) const;
  /// Throws InputError unless the weight is trained.
  const Settings& settings_of(const std::string& weight) const;

  /// See Trainer::set_hyperparameters. Returns whether a formula has changed.
  bool change(Hyperparameters values, const std::optional<std::string>& group);

  bool adapts_scale() const { return scale_rule_ && !std::holds_alternative<double>(*scale_rule_); }
  double loss_scale() const { return scale_.scale; }
  /// Puts the values that `change` has set into the options.
  void update(TrainerOptions& options) const;

  /// Unless the schedule has total_steps, its curve spans the run between these counts of steps.
  Tensors feeds(int64_t first_step, std::optional<int64_t> last_step) const;
  /// Takes note of a step, and turns its program's outputs into its results.
  /// Returns whether the step was skipped.
  bool conclude(Tensors& outputs);

  void save(Manifest& manifest) const;
  void restore(const Manifest& manifest);

 private:
  struct Cohort {
    /// Indices into groups_, ascending.
    std::vector<size_t> groups;
    int64_t updates = 0;
    auto operator<=>(const Cohort&) const = default;
  };

  void form_cohorts(const std::map<std::string, int64_t>& updates, const FormerNames& names);
  void form_clip_groups(const TrainerOptions& options, const FormerNames& names);
  std::vector<Settings> settle(const Settings& defaults,
                               const std::vector<ParameterGroup>& groups) const;

  Settings defaults_;
  std::vector<ParameterGroup> groups_;
  LRSchedule schedule_;
  std::optional<LossScale> scale_rule_;
  std::vector<Cohort> cohorts_;
  UpdatePlan plan_;
  int64_t steps_ = 0;
  LossScaleState scale_;
  double previous_scale_ = 1;
};

}  // namespace taut
