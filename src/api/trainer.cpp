#include "taut/trainer.hpp"

#include <algorithm>

#include "api/fit.hpp"
#include "api/inputs.hpp"
#include "api/spread_state.hpp"
#include "api/teamwork.hpp"
#include "api/trainer_state.hpp"
#include "api/weight_files.hpp"
#include "ir/names.hpp"

namespace taut {
namespace {

/// Unlike a step, an evaluation takes a batch that is not `accumulate` equal parts.
int64_t micro_batches_to_evaluate(const TrainerState& state, const Tensors& batch) {
  if (state.accumulate == 1) return 1;
  const Shapes shapes = shapes_of(batch);
  for (const TensorInfo& input : state.evaluation.inputs) {
    if (!holds_samples(input, shapes)) continue;
    const int64_t samples = shapes.at(input.name)[0], fixed = fixed_rows(input).value_or(0);
    if (fixed > 0) return std::max<int64_t>(samples / fixed, 1);
    // Labels that the loss adds declare no size, and follow the inputs before them.
    if (!input.shape && fixed_batch(state.evaluation.inputs)) return 1;
    return count_micro_batches(samples, ceil_div(samples, state.accumulate));
  }
  return 1;
}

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
  state.step.is_stage ? together(state.recipe.team, "plan", work) : work();
  return plan;
}

}  // namespace

struct Trainer::Impl : TrainerState {
  using TrainerState::TrainerState;
};

Trainer::Trainer(const Model& model, const TrainerOptions& options) {
  TrainerOptions own = options;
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

Tensors Trainer::steps(const std::vector<Tensors>& batches,
                       const std::map<std::string, Keep>& keep) {
  const std::scoped_lock lock(impl_->turn);
  require_results(impl_->recipe, keys_of(keep));
  Collector collector(keep);
  for (size_t i = 0; i < batches.size(); ++i) {
    try {
      collector.add(impl_->run_step(batches[i], impl_->accumulate, std::nullopt));
    } catch (Error& error) {
      add_context(error, fmt::format("training stopped at batch {} of {}", i + 1, batches.size()));
      throw;
    }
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
  Tensors results = impl_->run_evaluation(batch, micro_batches_to_evaluate(*impl_, batch));
  results.erase(port::loss_weight);
  results.erase(port::batch_count);
  if (const auto labels = results.extract(port::label_count)) {
    const double right = results.extract(port::right_count).mapped().item();
    results["accuracy"] =
        scalar_tensor(results.at("loss").dtype(), right / std::max(labels.mapped().item(), 1.0));
  }
  return results;
}

std::vector<EpochReport> Trainer::fit(const Dataset& data, const FitOptions& options) {
  return run_epochs(*impl_, data, options);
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
  const std::scoped_lock lock(impl_->turn);
  write_on_first_rank(*impl_, path, Wanted::weights,
                      [&] { write_weight_file(impl_->session, path); });
}

void Trainer::load_weights(const std::string& path, bool strict) {
  const std::scoped_lock lock(impl_->turn);
  std::vector<std::string> names;
  together(impl_->recipe.team, "load weights",
           [&] { names = read_weight_file(impl_->session, path, strict); });
  equalize_weights(*impl_, names);
}

void Trainer::save(const std::string& path) const {
  const std::scoped_lock lock(impl_->turn);
  impl_->save(path);
}

void Trainer::export_model(const std::string& path) const {
  const std::scoped_lock lock(impl_->turn);
  write_on_first_rank(*impl_, path, Wanted::weights, [&] {
    onnx::Model model = impl_->session.weights().updated_model();
    switch_to_evaluation(model);
    onnx::write_model(model, path);
  });
}

}  // namespace taut
