#include "data/samples/read.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/heap.hpp"
#include "data/samples/features.hpp"
#include "data/samples/settings.hpp"
#include "data/samples/task.hpp"
#include "data/texts/token_arrays.hpp"
#include "formats/data_record.hpp"
#include "train/objective.hpp"

namespace taut {
namespace {

using Task = SampleFormat::Task;
using Use = ReadOptions::Use;

constexpr const char* label_hint = "--label-column, or label_column=, names another column.";

/// Gathers the rows of all files. The first one shows whether they have labels.
class SampleReader {
 public:
  SampleReader(const onnx::Model& model, const std::string& record, const ReadOptions& options)
      : model_(model),
        options_(options),
        known_(options.format ? options.format : format_from_record(record)),
        format_(known_.value_or(SampleFormat())) {
    format_.text_column = options.text_column.value_or(format_.text_column);
    format_.label_column = options.label_column.value_or(format_.label_column);
    if (options.use != Use::prediction) {
      scores_ = options.head ? Scores{options.head->output, 2}
                             : find_scores(model, judged_tensor(options.loss));
    }
    const std::vector<TensorInfo> inputs = onnx::fed_inputs(model);
    if (std::ranges::count(inputs, "input_ids", &TensorInfo::name) > 0) {
      tokens_.emplace(model, options, format_);
    } else {
      require<InputError>(!options.text_column && !options.max_length,
                          "the model takes no text, since it has no input \"input_ids\"");
      features_.emplace(inputs, options.use, format_);
    }
  }

  void read(const std::string& path) {
    NumberReader numbers;
    bool has_rows = false;
    read_rows(path, [&](const Row& row) {
      if (!has_labels_) has_labels_ = needs_labels(row);
      has_rows = true;
      if (*has_labels_) labels_.add(row.at(format_.label_column, label_hint), row, path, numbers);
      if (features_) return features_->add(row, numbers);
      *has_labels_ || options_.use == Use::prediction ? tokens_->add(row)
                                                      : tokens_->add_to_learn(row);
    });
    require<InputError>(has_rows, "\"{}\" has no samples", path);
  }

  Samples finish() && {
    Samples samples = {.format = format_, .cut = tokens_ ? tokens_->cut_count() : 0};
    Tensors arrays = tokens_ ? std::move(*tokens_).arrays() : std::move(*features_).arrays();
    if (options_.use == Use::prediction) return samples.data = arrays, samples;

    if (*has_labels_) {
      arrays["labels"] =
          settle_task(model_, scores_, known_, std::move(labels_), options_, samples);
    } else {
      samples.format.task = Task::next_token;
      samples.format.classes.clear();
    }
    samples.loss = loss_for(model_, scores_, options_, samples);
    samples.data = arrays;
    if (const auto truth = truth_names(samples.loss); !truth.empty())
      samples.data = samples.data.renamed("labels", truth.front());
    return samples;
  }

 private:
  static std::string judged_tensor(const std::optional<Loss>& loss) {
    return loss && loss->index() > 0 ? prediction_name(*loss) : "";
  }

  bool needs_labels(const Row& first) const {
    if (options_.use == Use::prediction) return false;
    if (features_ || options_.label_column) return true;
    if (known_ && (options_.format || options_.use == Use::evaluation))
      return known_->task != Task::next_token;
    return !scores_.is_per_token() ||
           (first.find(format_.label_column) && first.find(format_.text_column));
  }

  const onnx::Model& model_;
  const ReadOptions& options_;
  std::optional<SampleFormat> known_;
  SampleFormat format_;
  Scores scores_;
  /// A model takes either tokens or features.
  std::optional<TokenArrays> tokens_;
  std::optional<Features> features_;
  std::optional<bool> has_labels_;
  Labels labels_;
};

}  // namespace

Samples read_with_record(const std::vector<std::string>& paths, const onnx::Model& model,
                         const std::string& record, const ReadOptions& options) {
  require<InputError>(!paths.empty(), "there is no file to read samples from");
  // The tokenizer's pages would otherwise stay resident beside the job that follows.
  const std::shared_ptr<void> trim(nullptr, [](void*) { trim_heap(); });
  SampleReader reader(model, record, options);
  for (const std::string& path : paths) reader.read(path);
  return std::move(reader).finish();
}

Samples read_samples(const std::vector<std::string>& paths, const Model& model,
                     const ReadOptions& options) {
  const onnx::Model& proto = ModelAccess::proto(model);
  return read_with_record(paths, proto, data_record_of(proto), options);
}

}  // namespace taut
