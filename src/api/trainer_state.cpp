#include "api/trainer_state.hpp"

#include "api/checkpoint.hpp"
#include "api/training_routines.hpp"

namespace taut {

TrainerState::TrainerState(const Model& model, const TrainerOptions& options)
    : session(model, SessionOptions(options), options.repair),
      parameters(choose_parameters(session.source(), options)),
      optimization(options, stored_updates(session, options, parameters)),
      recipe(make_recipe(session, options, optimization.plan())),
      step(training_step(model, session, recipe, options.mode)),
      evaluation(taut::evaluation(model, session, recipe)),
      accumulate(options.accumulate) {
  for (const std::string& name : parameters) session.weights().add(name, Role::weight);
  step.stopped = choose_stopped(session.source(), options);
  step.marks = choose_marks(session.source(), options.recompute);
  const Findings& findings = session.source().findings;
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
  }
  seed = options.seed.value_or(seed);
  if (options.profile) step.profiler = std::make_unique<Profiler>();
  const auto* ctc = std::get_if<CTC>(&options.loss);
  doubts_log_probabilities = ctc && !ctc->from_logits;
}

Tensors TrainerState::run_step(const Tensors& batch, int64_t micro_batches,
                               std::optional<int64_t> last_step) {
  Tensors results = session.run(step, batch,
                                {random_key(seed, Stream::step, optimization.steps()),
                                 micro_batches, optimization.feeds(last_step)});
  optimization.conclude(results);
  if (doubts_log_probabilities && results.at("loss").item() < -1e-3) {
    doubts_log_probabilities = false;
    session.warn(
        "the CTC loss is negative, so the scores are no log-probabilities; if they are logits, "
        "pass from_logits, or --logits");
  }
  return results;
}

Tensors TrainerState::run_evaluation(const Tensors& batch, int64_t micro_batches) {
  return session.run(evaluation, batch,
                     {random_key(seed, Stream::evaluation, optimization.steps()), micro_batches});
}

void TrainerState::save(const std::string& path) const {
  write_checkpoint(
      session, optimization,
      {.seed = seed, .position = position, .stopped = {step.stopped.begin(), step.stopped.end()}},
      path);
}

}  // namespace taut
