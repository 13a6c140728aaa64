#include "samples.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "data.hpp"
#include "options.hpp"
#include "words.hpp"

namespace taut::cli {
namespace {

using Use = ReadOptions::Use;

std::string describe_task(const SampleFormat& format) {
  if (format.task == SampleFormat::Task::next_token) return "for next-token prediction";
  if (format.classes.empty()) return fmt::format(R"(with a value in "{}")", format.label_column);
  const auto shown = std::span(format.classes).first(std::min<size_t>(format.classes.size(), 8));
  return fmt::format(R"(of {} classes: "{}"{})", format.classes.size(), fmt::join(shown, R"(", ")"),
                     shown.size() < format.classes.size() ? " and more" : "");
}

}  // namespace

bool are_sample_files(const std::vector<std::string>& files) {
  const int64_t count = std::ranges::count_if(files, is_sample_file);
  if (count > 0 && count < std::ssize(files))
    throw UsageError("the data must be either files of arrays or files of rows, but is both");
  return count > 0;
}

std::optional<Samples> read_job_samples(const JobFlags& job, const Model& model, Use use,
                                        const WarningHandler& warn) {
  if (!are_sample_files(job.data)) {
    if (!job.text_column && !job.label_column && !job.max_length) return std::nullopt;
    throw UsageError(
        "--text-column, --label-column and --max-length apply only to JSON lines, CSV and TSV");
  }
  ReadOptions options = {use, job.text_column, job.label_column, job.max_length};
  options.on_warning = warn;
  if (use == Use::prediction) {
    options.memory = predictor_options(job).memory;
  } else {
    const TrainerOptions asked = asked_options(job, model);
    if (job.given.contains("loss") || asked.loss != Loss("loss")) options.loss = asked.loss;
    options.head = asked.head;
    options.memory = asked.memory;
  }
  return read_samples(job.data, model, options);
}

Dataset open_validation(const TrainFlags& flags, const Model& model,
                        const std::optional<Samples>& training, const WarningHandler& warn) {
  if (!are_sample_files(flags.validation)) return open_data(flags.validation);
  const TrainerOptions chosen = trainer_options(flags.job, model, training);
  ReadOptions options = {.use = Use::evaluation,
                         .loss = chosen.loss,
                         .head = chosen.head,
                         .memory = chosen.memory,
                         .on_warning = warn};
  if (training) options.format = training->format;
  return read_samples(flags.validation, model, options).data;
}

std::string describe_choices(const Samples& samples, const TrainerOptions& options) {
  Loss loss = options.loss;
  const std::string kind = with_dashes(table::choices(loss).at(loss.index()));
  std::string text = fmt::format(
      "data: {} samples {}\nloss: {} \"{}\"\n", samples.data.size(), describe_task(samples.format),
      kind.empty() ? "the model's own" : kind + " of", prediction_of(loss));
  if (const std::optional<LinearHead>& head = options.head) {
    text +=
        fmt::format("head: new, on {}\"{}\"\n",
                    head->pooling == LinearHead::Pooling::mean ? "the mean of " : "", head->tensor);
  }
  const double rate = std::visit([](const auto& own) { return own.lr; }, options.optimizer);
  return text + fmt::format("learning rate: {}\n", rate);
}

}  // namespace taut::cli
