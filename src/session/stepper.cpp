#include "session/stepper.hpp"

#include <algorithm>
#include <utility>

#include "compile/fixed_batch.hpp"
#include "compile/training_job.hpp"
#include "data/inputs.hpp"
#include "formats/data_record.hpp"
#include "ir/names.hpp"
#include "options/json.hpp"
#include "session/checkpoint.hpp"
#include "session/job_description.hpp"
#include "session/spread_state.hpp"

namespace taut {
namespace {

Preparation preparation_for(const TrainerOptions& options) {
  return {
      options.repair,
      {options.head, options.lora, options.seed.value_or(0), options.train, options.adapters, true},
      options.resume,
      wanted_tensors(options.loss, options.fetch)};
}

/// Cutting a batch into more parts would change a sum, or what a BatchNormalization sees.
bool may_cut_finer(const Job& job) {
  const auto is_statistic = [](const auto& entry) { return entry.second == Role::statistic; };
  return job.recipe.accumulation != Accumulation::sum &&
         std::ranges::none_of(job.state, is_statistic);
}

}  // namespace

std::unique_ptr<Stepper> Stepper::open(const Model& model, TrainerOptions options,
                                       const std::shared_ptr<Backend>& backend) {
  if (options.resume && options.takes_recipe) fill_defaults(options, resumed_options(model));
  const std::shared_ptr<const Ranks> ranks = join_ranks(options);
  std::unique_ptr<Stepper> own;
  if (ranks->team().is_alone()) {
    own = std::make_unique<Stepper>(model, options, ranks, backend);
  } else {
    ranks->agree("open a trainer", [&] {
      own = std::make_unique<Stepper>(model, options, ranks, backend);
      return describe_job(own->source(), own->training_, options, own->optimizer_.steps(),
                          own->seed_);
    });
    equalize_weights(*ranks, own->session_, keys_of(own->training_.state));
  }
  if (options.adapters) own->load_weights(*options.adapters, own->adapter_names(), Match::exact);
  return own;
}

Stepper::Stepper(const Model& model, const TrainerOptions& options,
                 std::shared_ptr<const Ranks> ranks, const std::shared_ptr<Backend>& backend)
    : options_(validated(options)),
      ranks_(std::move(ranks)),
      session_(model, preparation_for(options),
               {options.threads, options.memory, options.offload,
                backend ? backend : backend_for(options.device, options.precision)},
               options.on_warning),
      parameters_(choose_parameters(source(), options)),
      optimizer_(options, stored_updates(source().checkpoint, options, parameters_),
                 source().former_names) {
  for (const std::string& name : parameters_) session_.weights().add(name, Role::weight);
  const Job base = session_.make_job(options.precision, options.max_trips, options.experimental);
  evaluation_ = evaluation_job(base, source(), options, optimizer_.plan(), ranks_->team());
  training_ = training_job(evaluation_, source(), options);
  consumer_ = {.inputs = training_.inputs,
               .optional_inputs = source().optional_inputs,
               .inputs_for =
                   [this](const Shapes& given) { return inputs_for(source(), evaluation_, given); },
               .loss = options.loss,
               .team = ranks_->team(),
               .accumulate = options.accumulate,
               .may_cut_finer = may_cut_finer(training_),
               .on_warning = options.on_warning};
  check_labels_ = check_for_copied_labels(session_, base, options.loss, training_.is_stage());
  if (training_.is_stage()) session_.park_idle_weights();
  if (options.profile) profiler_ = std::make_unique<Profiler>();
  data_record_ = data_record_of(source().model);
  warn_of_findings();
  resume(model);
}

const BatchConsumer& Stepper::open_consumer() const {
  const std::scoped_lock lock(mutex_);
  if (open_consumer_) return *open_consumer_;
  BatchConsumer own = consumer_;
  own.batch_obstacle = find_batch_obstacle(source(), training_);
  if (!own.batch_obstacle) own.inputs = with_open_batch(own.inputs).value_or(own.inputs);
  return open_consumer_.emplace(std::move(own));
}

void Stepper::warn_of_findings() const {
  if (const int stages = ranks_->team().stages; options_.accumulate < stages) {
    session_.warn(fmt::format(
        "with accumulate={}, most of the {} stages idle; it should be several times that",
        options_.accumulate, stages));
  }
  const Findings& findings = source().findings;
  findings.require_no_fault(parameters_, !options_.stop_gradient.empty());
  for (const std::string& warning : findings.warnings) session_.warn(warning);
  const bool uses_names =
      !options_.train.empty() || !options_.freeze.empty() || !options_.groups.empty();
  if (uses_names && !findings.lost_names.empty()) session_.warn(findings.lost_names);
}

void Stepper::resume(const Model& model) {
  restore_state(session_, options_, optimizer_);
  const std::optional<Manifest>& manifest = source().checkpoint.manifest;
  if (manifest) own_checkpoints_.insert(checkpoint_mark(ModelAccess::proto(model)));
  if (manifest && options_.resume) {
    optimizer_.restore(*manifest);
    seed_ = manifest->seed;
    progress_ = {manifest->position, manifest->best_epoch, manifest->run, true};
    origin_ = manifest->origin;
    resumed_mark_ = *own_checkpoints_.begin();
    saved_steps_ = manifest->steps;
  } else {
    model_print_.emplace(ModelAccess::proto(model));
  }
  seed_ = options_.seed.value_or(seed_);
  if (!has_forgotten_optimizer(source().checkpoint, options_)) return;
  refusal_ = fmt::format(
      "the checkpoint was trained with {}, but does not hold its settings\n  hint: give the "
      "optimizer and the other options again. To take only the weights, pass resume=False or "
      "--weights-only.",
      manifest->optimizer);
}

std::vector<std::string> Stepper::result_names() const {
  const Recipe& recipe = evaluation_.recipe;
  std::vector<std::string> names = recipe.values;
  names.insert(names.begin(), "loss");
  for (const std::string& name : recipe.gradients) names.push_back(gradient_name(name));
  if (recipe.update.may_skip()) names.push_back(port::skipped);
  if (recipe.update.may_overflow) names.push_back(port::used_scale);
  if (!recipe.update.max_norms.empty()) names.push_back(port::gradient_norm);
  return names;
}

void Stepper::expect_programs(int64_t count) {
  const std::scoped_lock lock(mutex_);
  for (Job* job : {&training_, &evaluation_}) {
    if (std::exchange(job->budget.programs, count) != count && job->budget.is_named)
      session_.forget(*job);
  }
}

void Stepper::settle_cuts(const Shapes& shapes, const Tensors& batch, int64_t micro_batches) {
  const std::scoped_lock lock(mutex_);
  choose_cuts(shapes, batch, micro_batches);
}

void Stepper::choose_cuts(const Shapes& shapes, const Tensors& batch, int64_t micro_batches) {
  RankLayout& team = training_.recipe.team;
  if (std::ssize(team.cuts) == team.stages - 1) return;
  const std::vector<RankReport> all = ranks_->agree("cut the model into stages", [&] {
    RankReport own;
    if (team.rank > 0) return own;
    const Tensors values = batch.empty() ? batch : session_.values_for(training_, batch);
    const Shapes& known = batch.empty() ? shapes : shapes_of(values);
    for (int64_t i = 0;
         const std::string& cut : session_.choose_cuts(training_, known, values, micro_batches))
      own.notes[cut] = {i++};
    return own;
  });
  team.cuts.resize(team.stages - 1);
  for (const auto& [name, place] : all[0].notes) team.cuts[place[0]] = name;
  evaluation_.recipe.team.cuts = team.cuts;
}

std::vector<std::string> Stepper::pipeline_cuts() const {
  const std::scoped_lock lock(mutex_);
  return training_.recipe.team.cuts;
}

Tensors Stepper::run(const Job& job, const Tensors& batch, RunOptions options, bool is_filler,
                     const std::optional<StoredResults>& stored) {
  const RankLayout& team = ranks_->team();
  Tensors values;
  const auto take_values = [&] {
    values = session_.values_for(job, batch);
    if (check_labels_) check_labels_(values);
  };
  if (team.is_alone()) {
    take_values();
    if (!stored || stored->changes != frozen_changes_) return session_.run(job, values, options);
    options.feeds.insert(stored->values.begin(), stored->values.end());
    return session_.run(splits_.at(job.purpose).rest, values, options);
  }
  // The first replica draws what a single process would.
  if (team.replica() > 0)
    options.random_key = random_key(options.random_key, Stream::replica, team.replica());
  ranks_->agree(job.is_training() ? "make a step" : "evaluate", [&] {
    choose_cuts({}, batch, options.micro_batches);
    RankReport own = describe_feeds(options.feeds);
    take_values();
    options.feeds[sample_count] = scalar_tensor(
        DType::f64, is_filler ? 0 : static_cast<double>(count_samples(job.inputs, values)));
    own.claims[fmt::format("what stage {} updates", team.stage())] =
        describe_updates(session_.prepare(job, values, options));
    if (job.is_stage())
      own.claims[fmt::format("the batch of pipeline {}", team.replica())] = describe_arrays(values);
    return own;
  });
  Tensors results;
  ranks_->run_program([&] { results = session_.run(job, values, options); });
  if (job.is_training()) session_.weights().note_step(session_.last_program());
  return results;
}

Tensors Stepper::step(const Tensors& batch, const StepOptions& how) {
  const std::scoped_lock lock(mutex_);
  require<InputError>(refusal_.empty(), "{}", refusal_);
  const int64_t steps = optimizer_.steps();
  const auto last_step = how.steps_left ? std::optional(steps + *how.steps_left) : std::nullopt;
  Tensors results = run(
      training_, batch,
      {random_key(seed_, Stream::step, steps), how.micro_batches,
       optimizer_.feeds(progress_.run.first_step, last_step), profiler_.get(), how.plan != nullptr},
      how.is_filler, how.stored);
  const bool is_skipped = optimizer_.conclude(results);
  if (how.plan) *how.plan = session_.last_program().plan;
  if (how.advance) how.advance(results, is_skipped, progress_);
  return results;
}

Tensors Stepper::evaluate(const Tensors& batch, int64_t micro_batches, bool is_filler,
                          const std::optional<StoredResults>& stored) {
  const std::scoped_lock lock(mutex_);
  return run(evaluation_, batch,
             {random_key(seed_, Stream::evaluation, optimizer_.steps()), micro_batches}, is_filler,
             stored);
}

void Stepper::infer(const std::function<void(Session&, Job)>& work) {
  const std::scoped_lock lock(mutex_);
  require<UnsupportedError>(!training_.is_stage(),
                            "no stage of a pipeline has all the weights\n  hint: export the model, "
                            "and open that.");
  work(session_, session_.make_job(options_.precision, options_.max_trips, options_.experimental));
}

Tensors Stepper::evaluate_with_prediction(const Tensors& batch) {
  const std::scoped_lock lock(mutex_);
  if (!predicting_)
    predicting_.emplace(evaluation_).recipe.values = {prediction_name(options_.loss)};
  return run(*predicting_, batch, {random_key(seed_, Stream::evaluation, optimizer_.steps()), 1},
             false, {});
}

Profile Stepper::profile() const {
  const std::scoped_lock lock(mutex_);
  return profile_of(profiler_.get());
}

int64_t Stepper::step_count() const {
  const std::scoped_lock lock(mutex_);
  return optimizer_.steps();
}

void Stepper::set_hyperparameters(const Hyperparameters& values,
                                  const std::optional<std::string>& group) {
  const std::scoped_lock lock(mutex_);
  if (!optimizer_.change(values, group)) return;
  session_.forget(training_);
  // A momentum that is switched off is forgotten, as a checkpoint would forget it.
  UpdatePlan& update = training_.recipe.update;
  std::set<std::string> unused;
  for_each_state(update, [&](const auto&, const auto& name) { unused.insert(name); });
  update = optimizer_.plan();
  if (const auto split = splits_.find(Purpose::train); split != splits_.end()) {
    session_.forget(split->second.rest);
    split->second.rest.recipe.update = update;
  }
  for_each_state(update, [&](const auto&, const auto& name) { unused.erase(name); });
  for (const std::string& name : unused) session_.weights().forget(name);
}

Hyperparameters Stepper::hyperparameters(const std::string& weight) const {
  const std::scoped_lock lock(mutex_);
  return optimizer_.settings_of(weight).values;
}

bool Stepper::may_lower_scale() const {
  const std::scoped_lock lock(mutex_);
  return optimizer_.adapts_scale() && optimizer_.loss_scale() >= 1;
}

std::string Stepper::recipe() const {
  const std::scoped_lock lock(mutex_);
  return current_recipe();
}

std::string Stepper::current_recipe() const {
  TrainerOptions now = options_;
  optimizer_.update(now);
  return recipe_of(now);
}

FitProgress Stepper::progress() const {
  const std::scoped_lock lock(mutex_);
  return progress_;
}

void Stepper::set_progress(const FitProgress& progress) {
  const std::scoped_lock lock(mutex_);
  progress_ = progress;
}

}  // namespace taut
