#include "taut/trainer.hpp"

#include <algorithm>

#include "api/fit.hpp"
#include "api/inputs.hpp"
#include "api/job_description.hpp"
#include "api/spread_state.hpp"
#include "api/teamwork.hpp"
#include "api/trainer_state.hpp"
#include "api/weight_files.hpp"
#include "ir/names.hpp"
#include "options/json.hpp"

namespace taut {
namespace {

void require_results(const Recipe& recipe, const std::vector<std::string>& names) {
  std::vector<std::string> results = recipe.values;
  results.insert(results.begin(), "loss");
  for (const std::string& name : recipe.gradients) results.push_back(gradient_name(name));
  if (recipe.update.may_skip()) results.push_back(port::skipped);
  if (recipe.update.may_overflow) results.push_back(port::used_scale);
  if (!recipe.update.max_norms.empty()) results.push_back(port::gradient_norm);
  for (const std::string& name : names) {
    require<InputError>(std::ranges::count(results, name) > 0,
                        "a step has no result \"{}\" to keep; it has {}", name,
                        quoted_list(results));
  }
}

/// A pipeline's stages plan together, so that a refusal names a budget for all.
template <class Given>
Plan plan_step(TrainerState& state, const Given& given) {
  Plan plan;
  const auto work = [&] {
    plan = state.session.plan(state.step, given, {.micro_batches = state.accumulate});
  };
  if (state.step.is_stage) {
    together(state.recipe.team, "plan", work);
  } else {
    work();
  }
  return plan;
}

void save_some(TrainerState& state, const std::string& path,
               const std::vector<std::string>& names) {
  const std::scoped_lock lock(state.turn);
  state.write(path, Wanted::weights, [&] { write_weight_file(state.session, path, names); });
}

void load_some(TrainerState& state, const std::string& path, const std::vector<std::string>& names,
               Match match) {
  const std::scoped_lock lock(state.turn);
  std::vector<std::string> loaded;
  together(state.recipe.team, "load weights",
           [&] { loaded = read_weight_file(state.session, path, names, match); });
  equalize_weights(state, loaded);
}

std::vector<std::string> required_adapters(const Trainer& trainer) {
  std::vector<std::string> names = trainer.adapter_names();
  require<InputError>(!names.empty(),
                      "the model has no adapters, since the trainer was opened without LoRA");
  return names;
}

}  // namespace

struct Trainer::Impl : TrainerState {
  using TrainerState::TrainerState;
};

Trainer::Trainer(const Model& model, const TrainerOptions& options) {
  TrainerOptions own = options;
  if (own.resume && own.takes_recipe) fill_defaults(own, resumed_options(model));
  const Team team = form_team(own);
  if (team.is_alone()) {
    impl_ = std::make_unique<Impl>(model, own, team);
    return;
  }
  meet("open a trainer", [&] {
    impl_ = std::make_unique<Impl>(model, own, team);
    return describe_job(*impl_, own);
  });
  equalize_weights(*impl_, keys_of(impl_->session.weights().roles()));
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

std::vector<TensorInfo> Trainer::inputs() const { return impl_->step.inputs; }
std::vector<TensorInfo> Trainer::optional_inputs() const {
  return impl_->session.optional_inputs();
}
std::vector<std::string> Trainer::parameters() const { return impl_->parameters; }

int64_t Trainer::batch_size(std::optional<int64_t> requested) const {
  return choose_batch_size(*impl_, requested);
}

int Trainer::replica() const { return impl_->recipe.team.replica(); }
int Trainer::replicas() const { return impl_->recipe.team.replicas(); }

std::vector<std::string> Trainer::pipeline_cuts() const {
  const std::scoped_lock lock(impl_->turn);
  return impl_->recipe.team.cuts;
}

Plan Trainer::plan(const Tensors& batch) {
  const std::scoped_lock lock(impl_->turn);
  impl_->settle_cuts({}, batch, impl_->accumulate);
  return plan_step(*impl_, batch);
}

Plan Trainer::plan(const Shapes& shapes) {
  const std::scoped_lock lock(impl_->turn);
  impl_->settle_cuts(shapes, {}, impl_->accumulate);
  return plan_step(*impl_, shapes);
}

Profile Trainer::profile() const {
  const std::scoped_lock lock(impl_->turn);
  return impl_->step.profile();
}

Tensors Trainer::step(const Tensors& batch) {
  const std::scoped_lock lock(impl_->turn);
  return impl_->run_step(batch, impl_->accumulate, std::nullopt);
}

Tensors Trainer::steps(const std::vector<Tensors>& batches, const std::map<std::string, Keep>& keep,
                       const std::function<void()>& after_each) {
  std::unique_lock lock(impl_->turn);
  require_results(impl_->recipe, keys_of(keep));
  Collector collector(keep);
  for (size_t i = 0; i < batches.size(); ++i) {
    try {
      collector.add(impl_->run_step(batches[i], impl_->accumulate, std::nullopt));
    } catch (Error& error) {
      add_context(error, fmt::format("training stopped at batch {} of {}", i + 1, batches.size()));
      throw;
    }
    if (!after_each) continue;
    lock.unlock();
    after_each();
    lock.lock();
  }
  return collector.results();
}

int64_t Trainer::step_count() const {
  const std::scoped_lock lock(impl_->turn);
  return impl_->optimization.steps();
}

void Trainer::set_hyperparameters(const Hyperparameters& values,
                                  const std::optional<std::string>& group) {
  const std::scoped_lock lock(impl_->turn);
  if (!impl_->optimization.change(values, group)) return;
  impl_->step.cache.clear();
  // A momentum that is switched off is forgotten, as a checkpoint would forget it.
  std::set<std::string> unused;
  for_each_state(impl_->recipe.update, [&](const auto&, const auto& name) { unused.insert(name); });
  impl_->recipe.update = impl_->optimization.plan();
  for_each_state(impl_->recipe.update, [&](const auto&, const auto& name) { unused.erase(name); });
  for (const std::string& name : unused) impl_->session.weights().forget(name);
}

Hyperparameters Trainer::hyperparameters(const std::string& weight) const {
  const std::scoped_lock lock(impl_->turn);
  return impl_->optimization.settings_of(weight).values;
}

Tensors Trainer::evaluate(const Tensors& batch) {
  const std::scoped_lock lock(impl_->turn);
  Tensors results = impl_->run_evaluation(
      batch, micro_batches_in(impl_->evaluation.inputs, batch, impl_->accumulate));
  results.erase(port::loss_weight);
  results.erase(port::batch_count);
  if (const auto labels = results.extract(port::label_count)) {
    const double right = results.extract(port::right_count).mapped().item();
    results["accuracy"] =
        scalar_tensor(results.at("loss").dtype(), right / std::max(labels.mapped().item(), 1.0));
  }
  return results;
}

FitOptions Trainer::fit_options() const {
  const std::scoped_lock lock(impl_->turn);
  return impl_->resumed_fit_options();
}

bool Trainer::has_unfinished_fit() const {
  const std::scoped_lock lock(impl_->turn);
  return impl_->position.is_within_fit();
}

std::vector<EpochReport> Trainer::fit(const Dataset& data, const FitOptions& options) {
  return run_epochs(*impl_, data, options);
}

std::vector<EpochReport> Trainer::fit(const BatchStream& batches, const FitOptions& options) {
  return run_epochs(*impl_, batches, options);
}

std::vector<std::string> Trainer::weight_names() const { return impl_->session.weights().names(); }

Tensor Trainer::weight(const std::string& name) const {
  const std::scoped_lock lock(impl_->turn);
  return fetch_weight(*impl_, impl_->session.weights().own_name(name));
}

void Trainer::set_weight(const std::string& name, const Tensor& value) {
  const std::scoped_lock lock(impl_->turn);
  Weights& weights = impl_->session.weights();
  const std::string own = weights.own_name(name);
  together(impl_->recipe.team, fmt::format("set the weight \"{}\"", own),
           [&] { weights.write(own, value); });
  equalize_weights(*impl_, {own});
}

void Trainer::save_weights(const std::string& path) const {
  save_some(*impl_, path, weight_names());
}

void Trainer::load_weights(const std::string& path, bool strict) {
  load_some(*impl_, path, weight_names(), strict ? Match::all_wanted : Match::any);
}

std::vector<std::string> Trainer::adapter_names() const {
  const Tuning& tuning = impl_->session.source().tuning;
  if (!tuning.lora) return {};
  std::vector<std::string> names = impl_->parameters;
  for (const auto& [name, role] : impl_->session.weights().roles()) {
    // Also the new ones that have since been frozen.
    if ((is_new_weight(tuning, name) || role == Role::statistic) &&
        std::ranges::count(impl_->parameters, name) == 0)
      names.push_back(name);
  }
  return names;
}

void Trainer::save_adapters(const std::string& path) const {
  save_some(*impl_, path, required_adapters(*this));
}

void Trainer::load_adapters(const std::string& path) {
  load_some(*impl_, path, required_adapters(*this), Match::exact);
}

void Trainer::save(const std::string& path) const {
  const std::scoped_lock lock(impl_->turn);
  impl_->save(path);
}

void Trainer::export_model(const std::string& path) const {
  const std::scoped_lock lock(impl_->turn);
  impl_->export_model(path);
}

}  // namespace taut
