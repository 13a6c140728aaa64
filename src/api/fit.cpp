#include "api/fit.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "api/batches.hpp"
#include "api/inputs.hpp"
#include "api/teamwork.hpp"
#include "base/sample_error.hpp"

namespace taut {
namespace {

constexpr int64_t default_batch_size = 32;

/// Tells the user where the run had got to when `work` failed.
template <class Work>
auto during(std::string_view what, int64_t epoch, int64_t step, const Work& work) {
  try {
    return work();
  } catch (Error& error) {
    add_context(error, fmt::format("{} stopped at step {} of epoch {}", what, step, epoch));
    throw;
  }
}

/// For work on a batch of these rows.
template <class Work>
Tensors with_samples_of_the_data(const Ints& rows, const Work& work) {
  try {
    return work();
  } catch (const SampleError& error) {
    if (error.sample >= std::ssize(rows)) throw;
    throw error.renumbered(rows[error.sample]);
  }
}

double share(double part, double whole) { return whole == 0 ? 0 : part / whole; }

bool may_cut_finer(const TrainerState& trainer) {
  const auto is_statistic = [](const auto& entry) { return entry.second == Role::statistic; };
  return trainer.recipe.accumulation != Accumulation::sum &&
         std::ranges::none_of(trainer.session.weights().roles(), is_statistic);
}

class Fit {
 public:
  Fit(TrainerState& trainer, const Dataset& data, const FitOptions& options)
      : trainer_(trainer),
        team_(trainer.recipe.team),
        options_(options),
        size_(choose_batch_size(trainer, options.batch_size)),
        training_(trainer.session, trainer.step.inputs, data,
                  {size_, size_ / trainer.accumulate, may_cut_finer(trainer), team_.replicas()},
                  "training") {
    require<InputError>(options.epochs >= 0, "epochs must be 0 or more, but is {}", options.epochs);
    require<InputError>(options.checkpoint_every >= 0, "checkpoint_every must not be negative");
    require<InputError>(options.checkpoint || options.checkpoint_every == 0,
                        "checkpoint_every needs the path of a checkpoint");
    if (options.checkpoint && team_.rank == 0) check_writable(*options.checkpoint);
    if (team_.stages > 1) {
      const Tensors first = training_.read(0, indices_up_to(training_.size_at(0)), team_).batch;
      in_turn([&] { trainer.settle_cuts({}, first, training_.micro_batches_at(0)); });
    }
    if (options.validation) open_validation(*options.validation);
    if (trainer.session.has_budget()) check_budget();

    at_ = in_turn([&] { return trainer.position; });
    if (at_.samples_done > 0 && at_.samples != training_.samples()) {
      trainer.session.warn(fmt::format(
          "the data has {} samples, not the {} of the unfinished epoch, so that starts again",
          training_.samples(), at_.samples));
      at_ = {at_.epochs, at_.epochs_of_call};
    }
  }

  /// What all ranks must have in common.
  Statement describe() const {
    const auto text = [](const auto& value) { return fmt::format("{}", value); };
    return {
        {{"the shapes of the training data", text(training_.shapes())},
         {"the shapes of the validation data", validation_ ? text(validation_->shapes()) : "none"},
         {"batch_size", text(size_)},
         {"checkpoint_every",
          options_.checkpoint ? text(options_.checkpoint_every) : "no checkpoint"},
         {"epochs", fmt::format("{} to {}", epoch(), options_.epochs)},
         {"shuffle", text(options_.shuffle)}}};
  }

  std::vector<EpochReport> run() && {
    std::vector<EpochReport> reports;
    while (epoch() <= options_.epochs) {
      const auto start = std::chrono::steady_clock::now();
      train_epoch();
      if (is_stopped_) break;
      EpochReport report = {
          .epoch = epoch(), .loss = mean_loss(), .skipped_steps = at_.skipped_steps};
      if (validation_) validate(report);
      report.seconds =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      at_ = {at_.epochs + 1, epoch() == options_.epochs ? 0 : at_.epochs_of_call + 1};
      in_turn([&] { trainer_.position = at_; });
      reports.push_back(report);
      together(team_, "end an epoch", [&] {
        if (options_.on_epoch) options_.on_epoch(report);
      });
      if (report.epoch == options_.epochs) break;
    }
    if (!is_stopped_) in_turn([&] { trainer_.position.epochs_of_call = 0; });
    if (options_.checkpoint) save();
    return reports;
  }

 private:
  template <class Work>
  std::invoke_result_t<Work> in_turn(const Work& work) {
    const std::scoped_lock lock(trainer_.turn);
    return work();
  }

  int64_t epoch() const {
    return 1 + (options_.epochs_are_total ? at_.epochs : at_.epochs_of_call);
  }
  double mean_loss() const { return share(at_.loss_sum, static_cast<double>(at_.samples_done)); }
  void save() {
    in_turn([&] { trainer_.save(*options_.checkpoint); });
  }

  // Faults in the validation data should not wait for the end of the first epoch.
  void open_validation(const Dataset& data) try {
    const int64_t size = size_ / trainer_.accumulate;
    validation_.emplace(trainer_.session, trainer_.step.inputs, data,
                        Batches::Sizes{size, size, true, team_.replicas()}, "validation");
    const Tensors first = validation_->read(0, indices_up_to(validation_->size_at(0)), team_).batch;
    in_turn([&] { trainer_.session.plan(trainer_.evaluation, first, {}); });
  } catch (const BudgetError&) {  // NOLINT(bugprone-empty-catch): check_budget reports it.
  } catch (InputError& error) {
    add_context(error, "cannot use the validation data");
    throw;
  }

  /// Plans each size of batch, so that a refusal comes at once and its minimum serves the whole
  /// run.
  void check_budget() {
    std::optional<BudgetError> largest;
    const auto plan_each = [&](const Batches& batches, Routine& routine, std::string_view role) {
      const Ints order = indices_up_to(batches.samples());
      for (int64_t first = 0, last_size = 0; batches.size_at(first) > 0; first += last_size) {
        if (std::exchange(last_size, batches.size_at(first)) == batches.size_at(first)) continue;
        const RunOptions run = {.micro_batches = batches.micro_batches_at(first)};
        try {
          in_turn([&] {
            trainer_.session.plan(routine, batches.read(first, order, team_).batch, run);
          });
        } catch (BudgetError& error) {
          add_context(error, fmt::format("a {} batch of {} does not fit", role, last_size));
          if (!largest || error.minimum_bytes() > largest->minimum_bytes()) largest = error;
        }
      }
    };
    plan_each(training_, trainer_.step, "training");
    if (validation_) plan_each(*validation_, trainer_.evaluation, "validation");
    if (largest) throw BudgetError(*largest);
  }

  void train_epoch() {
    const uint64_t key = random_key(trainer_.seed, Stream::shuffle, at_.epochs);
    const Ints order = options_.shuffle ? shuffled_order(training_.samples(), key)
                                        : indices_up_to(training_.samples());
    Progress now = {epoch(), ceil_div(at_.samples_done, size_)};
    now.steps_per_epoch = now.step + training_.count_from(at_.samples_done);
    while (now.step < now.steps_per_epoch && !is_stopped_) {
      ++now.step;
      now.results = during("training", now.epoch, now.step, [&] { return step(order); });
      now.loss = mean_loss();
      if (options_.checkpoint_every > 0 && steps_ % options_.checkpoint_every == 0) save();
      is_stopped_ = report_and_ask(now);
    }
    if (is_stopped_) return;
    if (at_.skipped_steps >= now.steps_per_epoch && now.steps_per_epoch > 1) {
      trainer_.session.warn(
          fmt::format("every step of epoch {} was skipped, since its gradients were not finite; "
                      "the loss scale may be too large",
                      now.epoch));
    }
  }

  /// Whether to stop, which all ranks do if one wants to.
  bool report_and_ask(const Progress& now) const {
    const auto stops = [&] {
      if (options_.on_step) options_.on_step(now);
      return options_.should_stop && options_.should_stop();
    };
    if (team_.is_alone()) return stops();
    const std::vector<Statement> all = meet(team_, "go on with fit", [&] {
      return stops() ? Statement{.notes = {{"stop", {}}}} : Statement();
    });
    return std::ranges::any_of(all, [](const Statement& each) { return !each.notes.empty(); });
  }

  Batches::Share read(const Batches& batches, int64_t first, const Ints& order) const {
    Batches::Share own;
    together(team_, "read a batch", [&] { own = batches.read(first, order, team_); });
    return own;
  }

  Tensors step(const Ints& order) {
    const int64_t first = at_.samples_done, size = training_.size_at(first);
    const Batches::Share own = read(training_, first, order);
    // In floating point, since a vast number of epochs is a way to ask for no end.
    const double later = static_cast<double>(options_.epochs - epoch()) *
                         static_cast<double>(training_.count_from(0));
    const int64_t left =
        training_.count_from(first) + static_cast<int64_t>(std::min(later, 0x1p60));

    const std::scoped_lock lock(trainer_.turn);
    Tensors results = with_samples_of_the_data(own.rows, [&] {
      return trainer_.run_step(own.batch, training_.micro_batches_at(first),
                               trainer_.optimization.steps() + left, own.is_filler);
    });
    at_.samples = training_.samples();
    at_.samples_done += size;
    at_.loss_sum += results.at("loss").item() * static_cast<double>(size);
    at_.skipped_steps += trainer_.recipe.update.may_skip() && results.at(port::skipped).item() != 0;
    trainer_.position = at_;
    steps_ = trainer_.optimization.steps();
    return results;
  }

  void validate(EpochReport& report) {
    const Ints order = indices_up_to(validation_->samples());
    double loss = 0, weights = 0, right = 0, labels = 0;
    for (int64_t first = 0, step = 1; validation_->size_at(first) > 0;
         first += validation_->size_at(first), ++step) {
      const Tensors results = during("validation", report.epoch, step, [&] {
        const Batches::Share own = read(*validation_, first, order);
        const std::scoped_lock lock(trainer_.turn);
        return with_samples_of_the_data(
            own.rows, [&] { return trainer_.run_evaluation(own.batch, 1, own.is_filler); });
      });
      const double weight = results.contains(port::loss_weight)
                                ? results.at(port::loss_weight).item()
                                : static_cast<double>(validation_->size_at(first));
      loss += weight * results.at("loss").item();
      weights += weight;
      if (!results.contains(port::label_count)) continue;
      right += results.at(port::right_count).item();
      labels += results.at(port::label_count).item();
      report.validation_accuracy = share(right, labels);
    }
    report.validation_loss = share(loss, weights);
  }

  TrainerState& trainer_;
  const Team& team_;
  const FitOptions& options_;
  int64_t size_;
  Batches training_;
  std::optional<Batches> validation_;
  FitPosition at_;
  int64_t steps_ = 0;
  bool is_stopped_ = false;
};

}  // namespace

int64_t choose_batch_size(const TrainerState& trainer, std::optional<int64_t> requested) {
  const auto fixed = fixed_batch(trainer.step.inputs);
  const int64_t accumulate = trainer.accumulate, replicas = trainer.recipe.team.replicas();
  const int64_t usual = fixed ? element_count({accumulate, replicas, fixed->second})
                              : element_count({accumulate, default_batch_size});
  const int64_t size = requested.value_or(usual);
  require<InputError>(size > 0, "the batch size must be at least 1, but is {}", size);
  if (fixed && size != usual) {
    fail<InputError>(
        "the batch size must be {}, not {}, because the input \"{}\" is declared as {}{}\n  hint: "
        "to use others, accumulate, or export the model with a dynamic batch axis.",
        usual, size, fixed->first.name, describe_type(fixed->first),
        replicas > 1 ? fmt::format(" and there are {} replicas", replicas) : "");
  }
  require<InputError>(size % accumulate == 0, "a batch of {} does not make {} equal micro-batches",
                      size, accumulate);
  return size;
}

std::vector<EpochReport> run_epochs(TrainerState& trainer, const Dataset& data,
                                    const FitOptions& options) {
  if (trainer.recipe.team.is_alone()) return Fit(trainer, data, options).run();
  std::unique_ptr<Fit> fit;
  meet(trainer.recipe.team, "fit", [&] {
    fit = std::make_unique<Fit>(trainer, data, options);
    return fit->describe();
  });
  return std::move(*fit).run();
}

}  // namespace taut
