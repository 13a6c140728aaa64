#include "session/host_optimizer.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "data/inputs.hpp"
#include "train/lr_schedule.hpp"
#include "train/step.hpp"

namespace taut {
namespace {

double take_number(Tensors& outputs, const std::string& name) {
  const auto entry = outputs.extract(name);
  return entry ? entry.mapped().item() : 0;
}

}  // namespace

HostOptimizer::HostOptimizer(const TrainerOptions& options,
                             const std::map<std::string, int64_t>& updates,
                             const FormerNames& names)
    : defaults_(options.optimizer),
      groups_(options.groups),
      schedule_(options.lr_schedule),
      scale_rule_(options.loss_scale) {
  validate(schedule_);
  if (!scale_rule_ && options.precision == Precision::f16) scale_rule_ = AutomaticLossScale();
  if (scale_rule_) scale_ = initial_state(*scale_rule_);
  plan_.may_overflow = scale_rule_.has_value();
  form_cohorts(updates, names);
  plan_.cohorts = settle(defaults_, groups_);
  form_clip_groups(options, names);
  plan_.state = options.optimizer_state;
  const auto is_centered = [](const Settings& settings) { return settings.is_set("centered"); };
  require<UnsupportedError>(
      plan_.state == OptimizerState::f32 || std::ranges::none_of(plan_.cohorts, is_centered),
      "centered RMSprop needs the optimizer_state \"f32\", since its variance is a difference of "
      "two averages that rounding would ruin");
}

void HostOptimizer::form_cohorts(const std::map<std::string, int64_t>& updates,
                                 const FormerNames& names) {
  std::vector<std::set<std::string>> members;
  for (const ParameterGroup& group : groups_) {
    members.push_back(names.matching({group.glob}, keys_of(updates), "groups", "trained weights"));
  }
  std::map<Cohort, size_t> numbers;
  for (const auto& [name, count] : updates) {
    Cohort cohort = {.updates = count};
    for (size_t group = 0; group < members.size(); ++group) {
      if (members[group].contains(name)) cohort.groups.push_back(group);
    }
    const auto [number, is_new] = numbers.emplace(cohort, cohorts_.size());
    if (is_new) cohorts_.push_back(cohort);
    plan_.weights[name].cohort = number->second;
  }
}

void HostOptimizer::form_clip_groups(const TrainerOptions& options, const FormerNames& names) {
  require<InputError>(!options.clip_norm || options.clip_groups.empty(),
                      "gradients are clipped either all together or by groups, not both");
  if (options.clip_norm) {
    plan_.max_norms = {*options.clip_norm};
    for (auto& entry : plan_.weights) entry.second.clip_group = 0;
  }
  for (const auto& [globs, max_norm] : options.clip_groups) {
    for (const std::string& name :
         names.matching(globs, keys_of(plan_.weights), "clipping", "trained weights")) {
      int& group = plan_.weights[name].clip_group;
      require<InputError>(group < 0, "the weight \"{}\" is in two clip groups", name);
      group = static_cast<int>(plan_.max_norms.size());
    }
    plan_.max_norms.push_back(max_norm);
  }
  for (const double norm : plan_.max_norms) {
    require<InputError>(norm > 0, "the norm to clip to must be above 0, but is {}", norm);
  }
  plan_.clips_as_popart = options.clip_as_popart;
  require<InputError>(!options.clip_as_popart || defaults_.name == "sgd" || defaults_.has("beta1"),
                      "PopART has no clipping for {}, so clip_as_popart does not apply",
                      defaults_.name);
}

std::vector<Settings> HostOptimizer::settle(const Settings& defaults,
                                            const std::vector<ParameterGroup>& groups) const {
  std::vector<Settings> all;
  for (const Cohort& cohort : cohorts_) {
    Hyperparameters changes;
    std::vector<std::string> globs;
    for (const size_t group : cohort.groups) {
      globs.push_back(groups[group].glob);
      for (const auto& [field, value] : groups[group].values) changes[field] = value;
    }
    try {
      all.push_back(defaults.with(changes));
    } catch (Error& error) {
      add_context(error, "cannot use the group " + quoted_list(globs));
      throw;
    }
  }
  return all;
}

int64_t HostOptimizer::updates_of(const std::string& weight) const {
  return cohorts_[plan_.weights.at(weight).cohort].updates;
}

const Settings& HostOptimizer::settings_of(const std::string& weight) const {
  require<InputError>(plan_.weights.contains(weight), "no trained weight is called \"{}\"", weight);
  return plan_.cohorts[plan_.weights.at(weight).cohort];
}

bool HostOptimizer::change(Hyperparameters values, const std::optional<std::string>& group) {
  LossScaleState scale = scale_;
  if (const auto number = values.extract("loss_scale")) {
    require<InputError>(
        scale_rule_ && !group,
        "loss_scale can be set only for all weights, and only if the trainer was made with one");
    scale = initial_state(number.mapped());
  }
  for (const auto& entry : values) {
    require<InputError>(!is_switch(defaults_, entry.first),
                        "{} chooses a formula, and so cannot change between steps", entry.first);
  }

  std::vector<ParameterGroup> groups = groups_;
  if (group) {
    const auto found = std::ranges::find(groups, *group, &ParameterGroup::glob);
    require<InputError>(found != groups.end(), "the trainer was made with no group \"{}\"", *group);
    for (const auto& [field, value] : values) found->values[field] = value;
  }
  const Settings defaults = group ? defaults_ : defaults_.with(values);
  std::vector<Settings> cohorts = settle(defaults, groups);
  const auto has_momentum = [](const Settings& settings) { return settings.is_set("momentum"); };
  const bool is_same = std::ranges::equal(cohorts, plan_.cohorts, {}, has_momentum, has_momentum);

  // Only now, so that a refusal changes nothing.
  scale_ = scale;
  defaults_ = defaults;
  groups_ = std::move(groups);
  plan_.cohorts = std::move(cohorts);
  return !is_same;
}

void HostOptimizer::update(TrainerOptions& options) const {
  options.optimizer = make_optimizer(defaults_.name, defaults_.values);
  options.groups = groups_;
  if (scale_rule_ && !adapts_scale()) options.loss_scale = scale_.scale;
}

Tensors HostOptimizer::feeds(int64_t first_step, std::optional<int64_t> last_step) const {
  require_steps_left(schedule_, steps_ + 1);
  LRSchedule schedule = schedule_;
  const int64_t start = schedule.total_steps ? 0 : first_step;
  if (!schedule.total_steps && last_step) schedule.total_steps = *last_step - start;
  Moment now = {1, lr_factor(schedule, steps_ - start), scale_.scale, previous_scale_};
  std::vector<double> table;
  for (size_t i = 0; i < cohorts_.size(); ++i) {
    now.update = cohorts_[i].updates + 1;
    const Factors row = factors_for(plan_.cohorts[i], now);
    table.insert(table.end(), row.begin(), row.end());
    if (plan_.factor_columns() > factor_count) table.push_back(static_cast<double>(now.update));
  }
  return {{factors_name, Tensor({std::ssize(cohorts_), plan_.factor_columns()}, table)},
          {port::loss_scale, scalar_tensor(DType::f64, scale_.scale)}};
}

bool HostOptimizer::conclude(Tensors& outputs) {
  const GradientReport report = {plan_.may_skip() && outputs.at(port::skipped).item() != 0,
                                 take_number(outputs, port::tracked_count),
                                 take_number(outputs, port::large_count)};
  ++steps_;
  if (!report.overflowed) {
    for (Cohort& cohort : cohorts_) ++cohort.updates;
    previous_scale_ = scale_.scale;
  }
  if (!scale_rule_) return report.overflowed;
  outputs[port::used_scale] = scalar_tensor(DType::f64, scale_.scale);
  adapt(*scale_rule_, report, scale_);
  return report.overflowed;
}

void HostOptimizer::save(Manifest& manifest) const {
  manifest.optimizer = defaults_.kind_of_state();
  manifest.steps = steps_;
  if (scale_rule_) manifest.loss_scale = scale_;
  manifest.previous_loss_scale = previous_scale_;
}

void HostOptimizer::restore(const Manifest& manifest) {
  steps_ = manifest.steps;
  previous_scale_ = manifest.previous_loss_scale;
  // A fixed scale is a hyperparameter, and so is the caller's.
  if (adapts_scale() && manifest.loss_scale) scale_ = *manifest.loss_scale;
}

}  // namespace taut
