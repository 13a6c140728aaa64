#pragma once

// What `Trainer::fit` takes and returns.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "taut/data.hpp"
#include "taut/table.hpp"
#include "taut/tensor.hpp"

namespace taut {

/// Where `fit` has got to. Epochs and steps count from 1.
struct Progress {
  int64_t epoch = 0;
  int64_t step = 0;
  /// It is 0 for a BatchStream with no count.
  int64_t steps_per_epoch = 0;
  /// The mean loss of this epoch so far.
  double loss = 0;
  /// The results of the step that has just been made.
  Tensors results;
};

struct EpochReport {
  int64_t epoch = 0;
  /// The mean of the steps' losses, weighted by the size of each batch.
  double loss = 0;
  std::optional<double> validation_loss;
  /// The share of right labels, from 0 to 1. Only a cross-entropy loss has it.
  std::optional<double> validation_accuracy;
  double seconds = 0;
  /// The steps whose gradients overflowed.
  int64_t skipped_steps = 0;
};

enum class StopReason : uint8_t {
  /// Every epoch has been made.
  finished,
  /// EarlyStopping has run out of patience.
  early_stopping,
  /// `should_end` has made an epoch the last.
  ended,
  /// `should_stop` has cut the run short, and the next `fit` goes on from there.
  stopped,
};

/// The reports of the epochs that one call of `fit` has completed, and why it made no more.
struct History : std::vector<EpochReport> {
  StopReason stop_reason = StopReason::finished;
};

/// Ends `fit` once the validation loss, or without validation the loss, has stopped falling.
struct EarlyStopping {
  int64_t patience = 3;
  double min_delta = 0;
  std::optional<std::string> best;
};

struct FitOptions {
  /// The replicas divide each batch, and a size that the model fixes is that of each.
  std::optional<int64_t> batch_size;
  /// After a `fit` that was cut short, here or before a checkpoint, that one's epochs count too.
  int64_t epochs = 1;
  bool epochs_are_total = false;
  bool shuffle = true;
  std::optional<Dataset> validation;
  /// Batches to evaluate after each epoch, in place of `validation`.
  std::optional<BatchStream> validation_stream;
  /// A file that another run has written or is writing is an InputError.
  std::optional<std::string> checkpoint;
  int64_t checkpoint_every = 0;
  int64_t buckets = 4;
  std::map<std::string, double> padding;
  /// Whether the results of the model's frozen first part may be kept from epoch to epoch.
  bool cache_frozen = true;
  std::optional<EarlyStopping> early_stopping;
  /// An exception from a callback ends `fit` between two steps, and the checkpoint is saved.
  std::function<void(const Progress&)> on_step;
  std::function<void(const EpochReport&)> on_epoch;
  /// This is called after each batch. If it returns true, `fit` is cut short.
  std::function<bool()> should_stop;
  /// This is called after each epoch. If it returns true, that epoch was the last.
  std::function<bool(const EpochReport&)> should_end;
  std::optional<std::string> log;
  std::optional<std::string> report;
  /// Options that are left at their defaults here take the values of `Trainer::fit_options`. To
  /// choose a default on purpose, start from those.
  bool takes_recipe = true;
  /// The share of a data set's samples to hold out for validation. The seed chooses which.
  double validation_split = 0;
};

namespace table {

inline Choices choices(StopReason) { return {"finished", "early_stopping", "ended", "stopped"}; }

void list_fields(EarlyStopping& x, auto field) {
  field(x.patience, "patience", "End after so many epochs with no better loss");
  field(x.min_delta, "min_delta", "By how much the loss must be better", {.minimum = 0});
  field(x.best, "best", "Export the model of the best epoch", {.value = "FILE", .scope = process});
}

void list_fields(FitOptions& x, auto field) {
  field(x.batch_size, "batch_size",
        "The samples of one update; by default the model's size or 32 for each micro-batch",
        {.section = "The run", .minimum = 1});
  field(x.epochs, "epochs", "The passes over the data", {.minimum = 1});
  field(x.epochs_are_total, "epochs_are_total", "Count earlier runs' epochs", {.flag = no_flag});
  field(x.shuffle, "shuffle", "Take the samples in a new order in each epoch");
  field(x.validation_split, "validation_split", "Hold out this share of the data for validation",
        {.minimum = 0});
  field(x.buckets, "buckets", "Pad samples to at most so many lengths", {.minimum = 1});
  field(x.padding, "padding", "What to pad an array with; by default 0, or an ignored label",
        {.flag = "pad", .value = "NAME=VALUE"});
  field(x.cache_frozen, "cache_frozen",
        "Run the model's frozen first part once for each sample, and keep its results in a file",
        {.scope = process});
  field(x.early_stopping, "early_stopping", "When to give up");
  field(x.checkpoint, "checkpoint", "Where to save the run, at its end or on a failure",
        {.section = "Files", .value = "FILE", .scope = process});
  field(x.checkpoint_every, "checkpoint_every", "Also save after every so many steps",
        {.minimum = 0, .scope = job});
  field(x.log, "log", "Add a line of JSON for each step and each epoch",
        {.value = "FILE", .scope = process});
  field(x.report, "report", "Write a page with the memory, the loss curves and any profile",
        {.value = "FILE", .scope = process});
}

}  // namespace table
}  // namespace taut
