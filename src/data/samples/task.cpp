#include "data/samples/task.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/errors.hpp"
#include "data/samples/settings.hpp"
#include "options/warnings.hpp"

namespace taut {
namespace {

using Task = SampleFormat::Task;
using Names = std::vector<std::string>;

/// What the model can answer as it stands, or with the head that the user has chosen.
struct Answers {
  /// If it has scores for each sample, `width` is their number, unless the file leaves that open.
  bool has_scores;
  std::optional<int64_t> width;
  std::optional<Task> task;
  Names classes;
};

Answers answers_of(const onnx::Model& model, const Scores& scores,
                   const std::optional<SampleFormat>& known, const ReadOptions& options) {
  if (const std::optional<LinearHead>& head = options.head; head && !options.format)
    return {head->classes > 0, head->classes > 0 ? std::optional(head->classes) : std::nullopt};
  if (known && known->task != Task::next_token) {
    const int64_t width = known->task == Task::classification ? std::ssize(known->classes) : 1;
    if (options.format || (scores.is_per_sample() && scores.width.value_or(width) == width))
      return {true, width, known->task, known->classes};
  }
  if (!scores.is_per_sample()) return {false};
  Names classes = configured_classes(model);
  if (classes.empty() || scores.width.value_or(std::ssize(classes)) != std::ssize(classes) ||
      scores.width == 1)
    return {true, scores.width};
  return {true, std::ssize(classes), std::nullopt, std::move(classes)};
}

Task choose_task(const Answers& answers, const Labels& labels, const ReadOptions& options) {
  if (const std::optional<Loss>& loss = options.loss; loss && loss->index() > 0) {
    require<InputError>(!std::holds_alternative<CTC>(*loss), "CTC needs arrays, and not rows");
    return std::holds_alternative<CrossEntropy>(*loss)         ? Task::classification
           : std::holds_alternative<BinaryCrossEntropy>(*loss) ? Task::binary
                                                               : Task::regression;
  }
  if (answers.task == Task::regression && labels.index_range()) return Task::regression;
  if (answers.task && (options.use != ReadOptions::Use::training ||
                       (!answers.classes.empty() && labels.are_among(answers.classes))))
    return *answers.task;
  if (labels.has_fractions()) return Task::regression;
  if (answers.width != 1) return Task::classification;
  if (labels.has_other_numbers_than_bits()) return Task::regression;
  return labels.names().size() <= 2 ? Task::binary : Task::classification;
}

Names numbers_up_to(int64_t count) {
  Names names(count);
  for (int64_t i = 0; i < count; ++i) names[i] = std::to_string(i);
  return names;
}

void check_new_classes(const Names& classes, Task task, const WarningHandler& on_warning) {
  require<InputError>(
      task == Task::binary ? classes.size() == 2 : classes.size() >= 2,
      "{} two classes, but the labels name {}",
      task == Task::binary ? "one score tells apart" : "a classifier needs at least",
      quoted_list(classes));
  std::map<std::string, std::string> spellings;
  for (const std::string& name : classes) {
    const auto [other, is_new] = spellings.emplace(lower_case(name), name);
    if (is_new) continue;
    return warn(on_warning,
                fmt::format(R"(the labels "{}" and "{}" differ only in case, but are two classes)",
                            other->second, name));
  }
}

/// Sets the format's classes, and returns each row's. `is_kept` says if the model's scores serve.
Tensor settle_classes(const Answers& answers, const Labels& labels, const ReadOptions& options,
                      SampleFormat& format, bool& is_kept) {
  const bool is_binary = format.task == Task::binary;
  const DType dtype = is_binary ? DType::f32 : DType::i64;
  const std::optional<int64_t> count = is_binary ? 2 : answers.width;
  constexpr const char* hint = "only the training data can bring new classes.";
  is_kept = answers.has_scores && is_binary == (answers.width.value_or(is_binary ? 1 : 2) == 1);
  format.classes = answers.classes;
  if (is_kept && labels.are_among(answers.classes))
    return labels.indices(answers.classes, dtype, hint);

  // Numbers are indices, unless Taut has recorded other names for the classes.
  const std::optional<int64_t> range = labels.index_range();
  const bool is_training = options.use == ReadOptions::Use::training;
  const bool are_indices = is_kept && !answers.task && range &&
                           (!is_training || *range <= count.value_or(*range)) &&
                           count.value_or(*range) <= int64_t{max_classes};
  if (are_indices) {
    const Names numbers = numbers_up_to(count.value_or(*range));
    if (answers.classes.empty()) format.classes = numbers;
    return labels.indices(numbers, dtype, hint);
  }
  if (is_training) {
    format.classes = labels.names();
    check_new_classes(format.classes, format.task, options.on_warning);
    const int64_t needed = std::ssize(format.classes);
    is_kept &= answers.classes.empty() && count.value_or(needed) == needed;
  }
  return labels.indices(format.classes, dtype, hint);
}

}  // namespace

Tensor settle_task(const onnx::Model& model, const Scores& scores,
                   const std::optional<SampleFormat>& known, Labels labels,
                   const ReadOptions& options, Samples& samples) {
  const Answers answers = answers_of(model, scores, known, options);
  require<InputError>(answers.has_scores || options.use == ReadOptions::Use::training,
                      "the model's \"{}\" has no scores for each sample, to compare with the "
                      "labels\n  hint: train it on such data first, which gives it a head.",
                      scores.name);
  SampleFormat& format = samples.format;
  format.task = choose_task(answers, labels, options);
  format.classes.clear();
  bool is_kept = answers.has_scores && answers.width.value_or(1) == 1;
  const Tensor truth = format.task == Task::regression
                           ? std::move(labels).values()
                           : settle_classes(answers, labels, options, format, is_kept);

  const int64_t width = format.task == Task::classification ? std::ssize(format.classes) : 1;
  samples.head = options.head;
  if (!is_kept) {
    require<InputError>(
        options.use == ReadOptions::Use::training && !(options.head && answers.width),
        "the labels need {} score(s) for each sample, but the model has {}", width,
        answers.width.value_or(0));
    if (!samples.head) samples.head = new_head(model, scores, width);
    samples.head->classes = width;
  }
  const bool has_one_axis =
      format.task == Task::classification || (!samples.head && scores.rank == 1);
  return has_one_axis ? truth : truth.reshaped({truth.size(), 1});
}

Loss loss_for(const onnx::Model& model, const Scores& scores, const ReadOptions& options,
              const Samples& samples) {
  const Task task = samples.format.task;
  const bool has_own_loss =
      !samples.head && std::ranges::count(model.graph.outputs, "loss", &onnx::ValueInfo::name) > 0;
  Loss loss = options.loss               ? *options.loss
              : has_own_loss             ? Loss("loss")
              : task == Task::regression ? Loss(MeanSquaredError())
              : task == Task::binary     ? Loss(BinaryCrossEntropy())
                                         : Loss(CrossEntropy());
  if (std::string& name = prediction_of(loss); name.empty())
    name = samples.head ? samples.head->output : scores.name;
  if (task != Task::next_token || loss.index() == 0) return loss;
  auto* cross_entropy = std::get_if<CrossEntropy>(&loss);
  require<InputError>(cross_entropy && cross_entropy->shift.value_or(true),
                      "texts without labels need the cross-entropy as their loss, with a shift");
  cross_entropy->shift = true;
  return loss;
}

}  // namespace taut
