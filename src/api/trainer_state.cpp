#include "api/trainer_state.hpp"

#include <algorithm>
#include <utility>

#include "api/checkpoint.hpp"
#include "api/fingerprint.hpp"
#include "api/inputs.hpp"
#include "api/job_description.hpp"
#include "api/resuming.hpp"
#include "api/spread_state.hpp"
#include "api/teamwork.hpp"
#include "api/training_routines.hpp"
#include "base/digest.hpp"
#include "options/json.hpp"

namespace taut {
namespace {

Preparation preparation_for(const TrainerOptions& options) {
  return {options.repair,
          {options.head, options.lora, options.seed.value_or(0), options.train},
          options.resume};
}

/// In f32, since two machines' libraries may round a power differently.
Statement describe_feeds(const Tensors& feeds) {
  if (feeds.empty()) return {};
  const int64_t factors = Digest().add(bytes_of(cast(feeds.at(factors_name), DType::f32))).value();
  const std::string scale = fmt::format("{}", feeds.at(port::loss_scale).item());
  return {{{"the hyperparameters, such as the learning rate", fingerprint_of(factors)},
           {"the current loss scale", scale}}};
}

std::string describe_updates(const Program& program) {
  std::set<std::string> names;
  for (const Program::State& state : program.state) {
    if (state.is_updated) names.insert(state.name);
  }
  Digest digest;
  for (const std::string& name : names) digest.add(name);
  return fmt::format("{} tensors, {}", names.size(), fingerprint_of(digest.value()));
}

}  // namespace

TrainerState::TrainerState(const Model& model, const TrainerOptions& options, Team team)
    : session(model, SessionOptions(options), preparation_for(options)),
      parameters(choose_parameters(session.source(), options)),
      optimization(options, stored_updates(session, options, parameters),
                   session.source().former_names),
      recipe(make_recipe(session, options, optimization.plan(), std::move(team))),
      step(training_step(session, recipe, options.mode)),
      evaluation(taut::evaluation(session, recipe)),
      accumulate(options.accumulate),
      options_(options) {
  for (const std::string& name : parameters) session.weights().add(name, Role::weight);
  step.stopped = choose_stopped(session.source(), options);
  step.marks = choose_marks(session.source(), options.recompute);
  step.is_distributed = evaluation.is_distributed = !recipe.team.is_alone();
  step.is_stage = evaluation.is_stage = recipe.team.stages > 1;
  if (step.is_stage) {
    step.trained = evaluation.trained = {parameters.begin(), parameters.end()};
    recipe.recomputes_stages = std::exchange(step.marks, std::nullopt).has_value();
    session.park_idle_weights();
    watch_cuts();
  }
  if (accumulate < recipe.team.stages) {
    session.warn(fmt::format(
        "with accumulate={}, most of the {} stages idle; it should be several times that",
        accumulate, recipe.team.stages));
  }
  const Findings& findings = session.source().findings;
  findings.require_no_fault(parameters, !options.stop_gradient.empty());
  for (const std::string& warning : findings.warnings) session.warn(warning);
  const bool uses_names =
      !options.train.empty() || !options.freeze.empty() || !options.groups.empty();
  if (uses_names && !findings.lost_names.empty()) session.warn(findings.lost_names);
  restore_state(session, options, optimization);
  if (const std::optional<Manifest>& manifest = session.checkpoint().manifest;
      manifest && options.resume) {
    optimization.restore(*manifest);
    seed = manifest->seed;
    position = manifest->position;
    best_epoch = manifest->best_epoch;
    run = manifest->run;
    follows_checkpoint = true;
    origin_ = manifest->origin;
  } else {
    origin_ = fingerprint_of(ModelAccess::proto(model));
  }
  if (session.checkpoint().manifest)
    own_checkpoints.insert(checkpoint_mark(ModelAccess::proto(model)));
  seed = options.seed.value_or(seed);
  if (options.profile) step.profiler = std::make_unique<Profiler>();
}

void TrainerState::watch_cuts() {
  for (Routine* routine : {&step, &evaluation})
    routine->watched.insert(recipe.team.cuts.begin(), recipe.team.cuts.end());
}

void TrainerState::settle_cuts(const Shapes& shapes, const Tensors& batch, int64_t micro_batches) {
  Team& team = recipe.team;
  if (std::ssize(team.cuts) == team.stages - 1) return;
  const std::vector<Statement> all = meet(team, "cut the model into stages", [&] {
    Statement own;
    if (team.rank > 0) return own;
    const Tensors values =
        batch.empty() ? batch : select_inputs(session.inputs_for(step, shapes_of(batch)), batch);
    const Shapes& known = batch.empty() ? shapes : shapes_of(values);
    for (int64_t i = 0; const std::string& cut :
                        session.choose_cuts(step, known, values, micro_batches, team.stages))
      own.notes[cut] = {i++};
    return own;
  });
  team.cuts.resize(team.stages - 1);
  for (const auto& [name, place] : all[0].notes) team.cuts[place[0]] = name;
  watch_cuts();
}

Tensors TrainerState::run_routine(Routine& routine, const Tensors& batch, RunOptions options,
                                  bool is_filler) {
  const Team& team = recipe.team;
  if (team.is_alone()) return session.run(routine, session.values_for(routine, batch), options);
  // The first replica draws what a single process would.
  if (team.replica() > 0)
    options.random_key = random_key(options.random_key, Stream::replica, team.replica());
  Tensors values;
  meet(team, routine.is_training ? "make a step" : "evaluate", [&] {
    settle_cuts({}, batch, options.micro_batches);
    Statement own = describe_feeds(options.feeds);
    values = session.values_for(routine, batch);
    options.feeds[sample_count] = scalar_tensor(
        DType::f64, is_filler ? 0 : static_cast<double>(count_samples(routine.inputs, values)));
    own.claims[fmt::format("what stage {} updates", team.stage())] =
        describe_updates(session.prepare(routine, values, options));
    if (routine.is_stage)
      own.claims[fmt::format("the batch of pipeline {}", team.replica())] = describe_arrays(values);
    return own;
  });
  Tensors results;
  run_in_company(team.neighbours(), [&] { results = session.run(routine, values, options); });
  if (routine.is_training) session.weights().note_step(routine.cache.front().program);
  return results;
}

Tensors TrainerState::run_step(const Tensors& batch, int64_t micro_batches,
                               std::optional<int64_t> last_step, bool is_filler) {
  Tensors results = run_routine(step, batch,
                                {random_key(seed, Stream::step, optimization.steps()),
                                 micro_batches, optimization.feeds(run.first_step, last_step)},
                                is_filler);
  optimization.conclude(results);
  return results;
}

Tensors TrainerState::run_evaluation(const Tensors& batch, int64_t micro_batches, bool is_filler) {
  return run_routine(evaluation, batch,
                     {random_key(seed, Stream::evaluation, optimization.steps()), micro_batches},
                     is_filler);
}

void TrainerState::require_finite_here(std::string_view consequence) const {
  // A step with a finite loss can still have such gradients, which only the next loss shows.
  for (const auto& [name, role] : session.weights().roles()) {
    if (role != Role::statistic && !optimization.plan().weights.contains(name)) continue;
    require<InputError>(!session.weights().is_ruined(name),
                        "after step {}, the weight \"{}\" is not finite{}\n  hint: try a lower "
                        "learning rate; with clipping, a step whose gradients are not finite is "
                        "skipped.",
                        optimization.steps(), name, consequence);
  }
}

void TrainerState::require_finite_weights() const {
  together(recipe.team, "check the weights", [&] { require_finite_here(""); });
}

std::string TrainerState::current_recipe() const {
  TrainerOptions now = options_;
  optimization.update(now);
  return recipe_of(now);
}

FitOptions TrainerState::resumed_fit_options() const {
  if (position.is_within_fit()) return saved_options<FitOptions>(run.options);
  FitOptions options = saved_options<FitOptions>(follows_checkpoint ? run.options : "");
  options.epochs = FitOptions().epochs;
  options.epochs_are_total = false;
  return options;
}

void TrainerState::write(const std::string& path, Wanted wanted,
                         const std::function<void()>& writer) {
  write_on_first_rank(*this, path, wanted, [&] {
    require_finite_here(fmt::format(", so \"{}\" is left as it was", path));
    writer();
  });
}

void TrainerState::export_model(const std::string& path) {
  write(path, Wanted::weights, [&] {
    onnx::Model model = session.weights().updated_model();
    merge_adapters(model, session.source().tuning, session.scratch_folder());
    switch_to_evaluation(model);
    finish_export(model, session.initializers());
    onnx::write_model(model, path);
  });
}

void TrainerState::save(const std::string& path) {
  write(path, Wanted::all_state, [&] {
    std::optional<CheckpointLock> lock;
    if (!checkpoint_lock || !checkpoint_lock->guards(path)) lock.emplace(path);
    Manifest manifest = {.seed = seed,
                         .position = position,
                         .stopped = {step.stopped.begin(), step.stopped.end()},
                         .best_epoch = best_epoch,
                         .tuning = session.source().tuning,
                         .recipe = current_recipe(),
                         .origin = origin_,
                         .run = run};
    own_checkpoints.insert(write_checkpoint(session, optimization, std::move(manifest), path));
  });
}

}  // namespace taut
