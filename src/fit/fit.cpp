#include "fit/fit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/paths.hpp"
#include "data/batches.hpp"
#include "data/inputs.hpp"
#include "data/split.hpp"
#include "data/streamed_batches.hpp"
#include "fit/bad_samples.hpp"
#include "fit/checks.hpp"
#include "fit/frozen_cache.hpp"
#include "fit/journal.hpp"
#include "fit/runs.hpp"
#include "fit/saver.hpp"
#include "fit/validation.hpp"
#include "options/json.hpp"
#include "options/warnings.hpp"
#include "runtime/interruption.hpp"
#include "train/lr_schedule.hpp"
#include "train/objective.hpp"

namespace taut {
namespace {

constexpr int64_t default_batch_size = 32, labelled_text_batch_size = 16, next_token_batch_size = 4;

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

std::unique_ptr<Feed> training_feed(const Stepper& trainer, const Dataset& data,
                                    const FitOptions& options) {
  const BatchConsumer& consumer = consumer_of(trainer, data);
  const int64_t size = choose_batch_size(trainer, options.batch_size);
  return std::make_unique<Batches>(
      consumer, data, Batches::Sizes{size, size / consumer.accumulate, consumer.may_cut_finer},
      options, "training");
}

std::unique_ptr<Feed> training_feed(const Stepper& trainer, const BatchStream& batches,
                                    const FitOptions& options) {
  require<InputError>(!options.batch_size || options.validation,
                      "batch_size does not apply to batches that are already made");
  return std::make_unique<StreamedBatches>(trainer.open_consumer(), batches,
                                           trainer.consumer().may_cut_finer, "training");
}

/// Moves the share of the samples that the options ask for into their validation data.
Dataset hold_out(const Stepper& trainer, const Dataset& data, FitOptions& options) {
  if (options.validation_split == 0) return data;
  require<InputError>(!options.validation && !options.validation_stream,
                      "give either validation data or a validation_split\n  hint: a split of 0 "
                      "takes back a checkpoint's.");
  const DataSplit parts = split_data(consumer_of(trainer, data), data, options.validation_split,
                                     random_key(trainer.seed(), Stream::split, 0));
  options.validation = parts.validation;
  return parts.training;
}

std::reference_wrapper<const BatchStream> hold_out(const Stepper&, const BatchStream& batches,
                                                   const FitOptions& options) {
  require<InputError>(options.validation_split == 0,
                      "validation_split does not apply to batches that are already made");
  return batches;
}

class Fit {
 public:
  /// Data that `continues` goes on where the last call left it, and so belongs to the same run.
  Fit(Stepper& trainer, std::unique_ptr<Feed> training, const FitOptions& options, bool continues)
      : trainer_(trainer),
        ranks_(trainer.ranks()),
        team_(ranks_.team()),
        options_(options),
        training_(std::move(training)),
        progress_(trainer.progress()) {
    check_options(options);
    if (team_.rank == 0) check_paths(options, trainer.source().model.path);
    saver_.emplace(trainer, options.checkpoint);
    find_position(continues);
    try {
      look_ahead();
    } catch (std::exception& error) {
      // Other ranks would not come to save.
      if (team_.is_alone()) saver_->rescue(error);
      throw;
    }
    if (team_.rank == 0) journal_ = Journal(options);
  }

  /// What all ranks must have in common.
  RankReport describe() const {
    RankReport report = {shared_options(options_)};
    report.claims.insert({
        {"the shapes of the training data", training_->description()},
        {"the shapes of the validation data", validation_ ? validation_->description() : "none"},
        {"the epoch to start with", fmt::to_string(epoch())},
        // Each rank may have its own paths, but all take part in saving.
        {"whether to save a checkpoint and the best model",
         fmt::format("{} and {}", options_.checkpoint.has_value(), progress_.run.keeps_best)},
    });
    return report;
  }

  History run() && {
    History reports;
    try {
      reports = run_epochs();
      // Otherwise only a later step, or saving, would show that the last update ruined a weight.
      if (!options_.checkpoint) trainer_.require_finite_weights();
      saver_->save();
    } catch (std::exception& error) {
      if (dynamic_cast<Divergence*>(&error)) abandon();
      saver_->rescue(error);
      try {
        finish_journal();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error matters more.
      }
      throw;
    }
    finish_journal();
    return reports;
  }

 private:
  int64_t epoch() const {
    return 1 + (options_.epochs_are_total ? at_.epochs : at_.epochs_of_call);
  }
  double mean_loss() const {
    return at_.samples_done == 0 ? 0 : at_.loss_sum / static_cast<double>(at_.samples_done);
  }

  /// Works out where this call starts, and whether it begins a run or goes on with one.
  void find_position(bool continues) {
    const FitRun last = progress_.run;
    FitRun& run = progress_.run = describe_run(trainer_, options_, training_->fingerprint());
    const Kinship data = compare(last.data, run.data);
    const bool adds_epochs = options_.epochs_are_total && at_.epochs > 0;
    const bool goes_on =
        continues || (data != Kinship::other && (at_.is_within_fit() || adds_epochs));
    const int64_t steps = trainer_.step_count();
    if (const auto why = at_.samples_done > 0 ? training_->mismatch(at_, steps) : std::nullopt) {
      warn(trainer_.options().on_warning, *why + ", so that starts again");
      at_ = {at_.epochs, at_.epochs_of_call};
    }
    if (!goes_on) at_ = {at_.epochs};
    if (!goes_on || (epoch() == 1 && at_.samples_done == 0)) best_.reset();
    run.first_step = goes_on ? last.first_step : steps;
    run.has_updated = goes_on && last.has_updated;
    if (!has_work()) {
      if (at_.epochs > 0) require_same_job(trainer_, progress_, last);
    } else if (best_ && options_.early_stopping) {
      require_same_judging(last, run);
    }
  }

  /// Finds the faults that would otherwise end the run when it is under way.
  void look_ahead() {
    if (team_.stages > 1 && training_->example_count() > 0) {
      const Feed::Batch first = training_->example(0);
      trainer_.settle_cuts({}, first.tensors, first.micro_batches);
    }
    if (training_->pads()) trainer_.expect_programs(training_->example_count());
    open_validation();
    plan_ahead();
    try_longest(training_.get(), "training"), try_longest(validation_.get(), "validation");
  }

  bool has_work() const { return !is_out_of_patience() && epoch() <= options_.epochs; }

  void begin_run() {
    const bool may_end_early =
        options_.early_stopping || options_.should_stop || options_.should_end;
    if (const std::optional<int64_t> left = steps_left(); left && !may_end_early)
      require_steps_left(trainer_.options().lr_schedule, trainer_.step_count() + *left);
    progress_.follows_checkpoint = false;
    trainer_.set_progress(progress_);
  }

  std::optional<uint64_t> shuffle_key(int64_t epochs_before) const {
    if (!options_.shuffle) return std::nullopt;
    return random_key(trainer_.seed(), Stream::shuffle, epochs_before);
  }

  /// The choice must not depend on how far the run has got, or resuming would change its rounding.
  void open_caches() {
    // A replica gets other samples in each epoch, so it would have to compute them all.
    if (!options_.cache_frozen || options_.epochs == 1 || !team_.is_alone()) return;
    training_cache_ = FrozenCache::open(trainer_, Purpose::train, training_.get(), shuffle_key(0));
    validation_cache_ = FrozenCache::open(trainer_, Purpose::evaluate, validation_.get(), {});
  }

  History run_epochs() {
    History reports;
    const bool has_epochs = has_work();
    bool has_made_last_epoch = epoch() > options_.epochs;
    // A call with nothing to do leaves the record of the last run as it is.
    has_epochs ? begin_run() : void(progress_ = trainer_.progress());
    if (has_epochs) open_caches();
    for (bool ends = !has_epochs; !ends;) {
      const auto start = std::chrono::steady_clock::now();
      const bool was_all_skipped = train_epoch();
      // After an epoch that changed no weight, only a lower loss scale can help the next.
      if (was_all_skipped && !trainer_.may_lower_scale()) refuse_skipped_epoch();
      EpochReport report = {
          .epoch = epoch(), .loss = mean_loss(), .skipped_steps = at_.skipped_steps};
      if (validation_ && !is_stopped_) validate(report);
      if (is_stopped_) {
        reports.stop_reason = StopReason::stopped;
        return reports;
      }
      report.seconds =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      compare_with_best(report);
      has_made_last_epoch = epoch() == options_.epochs;
      ends = has_made_last_epoch || is_out_of_patience();
      if (ends && was_all_skipped && !progress_.run.has_updated) refuse_skipped_epoch();
      at_ = {at_.epochs + 1, ends ? 0 : at_.epochs_of_call + 1};
      trainer_.set_progress(progress_);
      reports.push_back(report);
      ends |= ranks_.any("end an epoch", [&] {
        journal_.note_epoch(report, trainer_.step_count());
        if (options_.on_epoch) options_.on_epoch(report);
        return options_.should_end && options_.should_end(report);
      });
    }
    if (!has_made_last_epoch)
      reports.stop_reason = is_out_of_patience() ? StopReason::early_stopping : StopReason::ended;
    at_.epochs_of_call = 0;
    trainer_.set_progress(progress_);
    return reports;
  }

  /// A checkpoint of weights that have diverged would replace the last good one.
  void abandon() {
    saver_->abandon();
    at_ = {at_.epochs};
    trainer_.set_progress(progress_);
  }

  void finish_journal() {
    const bool has_profile = trainer_.options().profile && options_.report;
    journal_.finish(file_name_of(trainer_.source().model.path),
                    has_profile ? std::optional(trainer_.profile()) : std::nullopt);
  }

  [[noreturn]] void refuse_skipped_epoch() {
    // The epoch is to be made again, once its cause has been mended.
    at_ = {at_.epochs, at_.epochs_of_call};
    trainer_.set_progress(progress_);
    // A checkpoint of a run that has learnt nothing would only be in the way of the next.
    if (!progress_.run.has_updated) saver_->abandon();
    fail<InputError>(
        "every step of epoch {} was skipped, since its gradients were not finite\n  hint: lower "
        "the loss scale, or look for a root, a logarithm or a division of 0 in the model.",
        epoch());
  }

  bool is_out_of_patience() const {
    return options_.early_stopping && best_ &&
           best_->epochs_since >= options_.early_stopping->patience;
  }

  void compare_with_best(const EpochReport& report) {
    if (!options_.early_stopping) return;
    const double loss = report.validation_loss.value_or(report.loss);
    const auto is_better = [&] {
      return std::isfinite(loss) &&
             (!best_ || loss < best_->loss - options_.early_stopping->min_delta);
    };
    if (ranks_.any("compare with the best epoch", is_better)) {
      if (options_.early_stopping->best) trainer_.export_model(*options_.early_stopping->best);
      best_ = {loss};
    } else if (best_) {
      ++best_->epochs_since;
    }
  }

  // Faults in the validation data should not wait for the end of the first epoch.
  void open_validation() try {
    if (options_.validation_stream)
      validation_ = std::make_unique<StreamedBatches>(
          trainer_.open_consumer(), *options_.validation_stream, true, "validation");
    if (!options_.validation) return;
    const int64_t size =
        choose_batch_size(trainer_, options_.batch_size) / trainer_.options().accumulate;
    validation_ =
        std::make_unique<Batches>(consumer_of(trainer_, *options_.validation), *options_.validation,
                                  Batches::Sizes{size, size}, options_, "validation");
    // A stream has not shown yet where to cut a pipeline.
    if (team_.stages > 1 && training_->example_count() == 0) return;
    trainer_.plan(Purpose::evaluate, validation_->example(0).tensors, 1);
  } catch (const BudgetError&) {  // NOLINT(bugprone-empty-catch): plan_ahead reports it.
  } catch (InputError& error) {
    add_context(error, "cannot use the validation data");
    throw;
  }

  /// Under a budget, plans each shape of batch, so that a refusal comes at once and its minimum
  /// serves the whole run. Otherwise only the longest samples, which the model may not take.
  void plan_ahead() {
    if (team_.stages > 1 && training_->example_count() == 0) return;
    std::optional<BudgetError> largest;
    const auto plan = [&](const Feed::Batch& batch, Purpose purpose, std::string_view role) {
      try {
        trainer_.plan(purpose, batch.tensors, batch.micro_batches);
      } catch (BudgetError& error) {
        add_context(error, fmt::format("a {} batch of {} does not fit", role, batch.size));
        if (!largest || error.minimum_bytes() > largest->minimum_bytes()) largest = error;
      }
    };
    const bool has_budget = trainer_.options().memory.has_value();
    for (int64_t i = 0; i < training_->example_count() && (has_budget || i == 0); ++i)
      plan(training_->example(i), Purpose::train, "training");
    for (int64_t i = 0; has_budget && validation_ && i < validation_->example_count(); ++i)
      plan(validation_->example(i), Purpose::evaluate, "validation");
    if (largest) throw BudgetError(*largest);
  }

  /// Only a run shows that a sample is longer than the model's table of positions.
  void try_longest(const Feed* feed, std::string_view role) try {
    if (!feed || !feed->pads() || !team_.is_alone()) return;
    const Feed::Batch batch = feed->example(0);
    naming_bad_samples(trainer_, *feed, batch, role,
                       [&] { return trainer_.evaluate(batch.tensors, batch.micro_batches); });
  } catch (const BudgetError&) {  // NOLINT(bugprone-empty-catch): the steps themselves fit.
  } catch (InputError& error) {
    add_context(
        error,
        fmt::format("the model cannot take a {} batch that is padded to the longest sample", role));
    throw;
  }

  /// Returns whether it got to the end, and every step was skipped.
  bool train_epoch() {
    if (training_cache_) training_cache_->start_epoch();
    Progress now = {epoch()};
    ranks_.together("start an epoch",
                    [&] { now.step = training_->start(at_, shuffle_key(at_.epochs)); });
    if (const std::optional<int64_t> left = training_->count_from(at_))
      now.steps_per_epoch = now.step + *left;
    while (!is_stopped_ && during("training", now.epoch, now.step + 1, [&] { return step(now); })) {
      if (options_.checkpoint_every > 0 && steps_ % options_.checkpoint_every == 0) saver_->save();
      is_stopped_ = ranks_.any("go on with fit", [&] {
        journal_.note_step(now, steps_, plan_);
        if (options_.on_step) options_.on_step(now);
        return should_stop();
      });
    }
    return !is_stopped_ && at_.skipped_steps >= now.step;
  }

  bool should_stop() const {
    check_interruption();
    return options_.should_stop && options_.should_stop();
  }

  std::optional<Feed::Batch> read(Feed& feed, FitPosition& at) const {
    std::optional<Feed::Batch> own;
    ranks_.together("read a batch", [&] { own = feed.next(at); });
    return own;
  }

  /// Returns the steps that this `fit` has yet to make, if the data tells.
  std::optional<int64_t> steps_left() const {
    const std::optional<int64_t> whole = training_->count_from({});
    if (!whole) return std::nullopt;
    // This is floating point, since a vast number of epochs is a way to ask for no end.
    const double later =
        static_cast<double>(options_.epochs - epoch()) * static_cast<double>(*whole);
    return *training_->count_from(at_) + static_cast<int64_t>(std::min(later, 0x1p60));
  }

  /// Returns false at the end of the epoch.
  bool step(Progress& now) {
    FitPosition after = at_;
    const std::optional<Feed::Batch> own = read(*training_, after);
    if (!own) return false;

    StepOptions how = {own->micro_batches, own->is_filler, steps_left(),
                       options_.report ? &plan_ : nullptr};
    how.advance = [&](const Tensors& results, bool is_skipped, FitProgress& progress) {
      after.loss_sum += results.at("loss").item() * static_cast<double>(own->size);
      after.skipped_steps += is_skipped;
      progress.position = at_ = after;
      progress.run.has_updated = progress_.run.has_updated |= !is_skipped;
    };
    now.results = naming_bad_samples(trainer_, *training_, *own, "training", [&] {
      try {
        // The search for a bad sample has no room for the stored results, so they go before it.
        StepOptions with_stored = how;
        if (training_cache_) with_stored.stored = training_cache_->results_for(*own);
        return trainer_.step(own->tensors, with_stored);
      } catch (const InputError& error) {
        if (has_exploded_) throw Divergence(error);
        throw;
      }
    });
    // A loss that has grown so much will overflow next, at whichever sample happens to be first.
    const double loss = std::abs(now.results.at("loss").item());
    if (!first_loss_) first_loss_ = loss;
    has_exploded_ = loss > 1e6 * (*first_loss_ + 1);
    steps_ = trainer_.step_count();
    ++now.step;
    now.loss = mean_loss();
    return true;
  }

  void validate(EpochReport& report) {
    FitPosition at;
    ranks_.together("start to validate", [&] { validation_->start(at, std::nullopt); });
    if (validation_cache_) validation_cache_->start_epoch();
    ValidationTotals totals;
    for (int64_t step = 1; !is_stopped_; ++step) {
      const std::optional<Feed::Batch> own =
          during("validation", report.epoch, step, [&] { return read(*validation_, at); });
      if (!own) break;
      totals.add(*own, [&](const Tensors& tensors) {
        return during("validation", report.epoch, step, [&] {
          return naming_bad_samples(trainer_, *validation_, *own, "validation", [&] {
            const bool is_cached = validation_cache_ && &tensors == &own->tensors;
            Tensors results =
                trainer_.evaluate(tensors, own->micro_batches, own->is_filler,
                                  is_cached ? validation_cache_->results_for(*own) : std::nullopt);
            // CTC's loss is infinite for a sample with too few frames, which a report can show.
            const double loss = results.at("loss").item();
            require<InputError>(options_.early_stopping ? std::isfinite(loss) : !std::isnan(loss),
                                "the validation loss is {}", std::isnan(loss) ? "NaN" : "infinite");
            return results;
          });
        });
      });
      is_stopped_ = ranks_.any("go on to validate", [&] { return should_stop(); });
    }
    totals.write_to(report);
  }

  Stepper& trainer_;
  const Ranks& ranks_;
  const RankLayout& team_;
  const FitOptions& options_;
  std::unique_ptr<Feed> training_, validation_;
  std::unique_ptr<FrozenCache> training_cache_, validation_cache_;
  Journal journal_;
  std::optional<FitSaver> saver_;
  /// The trainer gets a copy whenever it reaches a point from which the run can be resumed.
  FitProgress progress_;
  FitPosition& at_ = progress_.position;
  std::optional<BestEpoch>& best_ = progress_.best_epoch;
  /// The count of steps and the plan, as they were after the last step.
  int64_t steps_ = 0;
  Plan plan_;
  std::optional<double> first_loss_;
  bool has_exploded_ = false, is_stopped_ = false;
};

template <class Data>
History run_fit(Stepper& trainer, const Data& data, FitOptions options) {
  if (options.takes_recipe) {
    FitOptions saved = resumed_fit_options(trainer.progress());
    // The last run's batch size is no reason to refuse batches that are already made.
    if (std::is_same_v<Data, BatchStream>) saved.batch_size.reset();
    fill_defaults(options, saved);
  }
  bool continues = false;
  if constexpr (std::is_same_v<Data, BatchStream>) continues = data.continues;
  const auto make = [&] {
    const Data& training = hold_out(trainer, data, options);
    return std::make_unique<Fit>(trainer, training_feed(trainer, training, options), options,
                                 continues);
  };
  if (trainer.ranks().team().is_alone()) return std::move(*make()).run();
  std::unique_ptr<Fit> fit;
  trainer.ranks().agree("fit", [&] {
    fit = make();
    return fit->describe();
  });
  return std::move(*fit).run();
}

}  // namespace

const BatchConsumer& consumer_of(const Stepper& trainer, const Dataset& data) {
  const BatchConsumer& declared = trainer.consumer();
  const Shapes shapes = data.shapes();
  const auto is_shared = [&](const TensorInfo& input) {
    return fixed_rows(input) && shapes.contains(input.name) && !holds_samples(input, shapes);
  };
  const auto is_cut = [&](const TensorInfo& input) { return holds_samples(input, shapes); };
  return std::ranges::any_of(declared.inputs, is_shared) &&
                 std::ranges::any_of(declared.inputs, is_cut)
             ? declared
             : trainer.open_consumer();
}

int64_t batch_size_for_texts(const Stepper& trainer, const Dataset& data) {
  const Shapes shapes = data.shapes();
  if (!shapes.contains("input_ids") || fixed_batch(trainer.consumer().inputs))
    return choose_batch_size(trainer, std::nullopt);
  const std::vector<std::string> truth = truth_names(trainer.options().loss);
  const auto labels = shapes.find(truth.empty() ? "labels" : truth.front());
  const bool learns_each_token = labels != shapes.end() && labels->second == shapes.at("input_ids");
  return element_count({trainer.options().accumulate,
                        learns_each_token ? next_token_batch_size : labelled_text_batch_size});
}

int64_t choose_batch_size(const Stepper& trainer, std::optional<int64_t> requested) {
  const auto fixed = fixed_batch(trainer.consumer().inputs);
  const int64_t accumulate = trainer.options().accumulate,
                replicas = trainer.ranks().team().replicas();
  const int64_t usual = fixed ? element_count({accumulate, replicas, fixed->second})
                              : element_count({accumulate, default_batch_size});
  const int64_t size = requested.value_or(usual);
  require<InputError>(size > 0, "the batch size must be at least 1, but is {}", size);
  const std::optional<std::string> obstacle =
      fixed && size != usual ? trainer.open_consumer().batch_obstacle : std::nullopt;
  if (fixed && obstacle) {
    fail<InputError>(
        "the batch size must be {}, not {}, because the input \"{}\" is declared as {}{}, and {}\n "
        " hint: "
        "to use others, accumulate, or export the model with a dynamic batch axis.",
        usual, size, fixed->first.name, describe_type(fixed->first),
        replicas > 1 ? fmt::format(" on each of {} replicas", replicas) : "", *obstacle);
  }
  require<InputError>(size % accumulate == 0, "a batch of {} does not make {} equal micro-batches",
                      size, accumulate);
  return size;
}

History run_epochs(Stepper& trainer, const Dataset& data, const FitOptions& options) {
  return run_fit(trainer, data, options);
}

History run_epochs(Stepper& trainer, const BatchStream& batches, const FitOptions& options) {
  return run_fit(trainer, batches, options);
}

}  // namespace taut
