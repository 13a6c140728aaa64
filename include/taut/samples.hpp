#pragma once

// Files of texts, chats and numbers, read as the arrays that a model takes.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "taut/data.hpp"
#include "taut/error.hpp"
#include "taut/loss.hpp"
#include "taut/model.hpp"
#include "taut/tuning.hpp"

namespace taut {

/// How rows become arrays. A model that was trained on them records it.
struct SampleFormat {
  /// `binary` is classification by a model that has one score for two classes.
  enum class Task : uint8_t { next_token, classification, binary, regression };

  Task task = Task::classification;
  std::string text_column = "text", label_column = "label";
  /// A model that takes numbers has these in the place of a text.
  std::vector<std::string> feature_columns;
  /// The name of each class, in the order of the model's scores.
  std::vector<std::string> classes;
  /// The most tokens that a sample keeps.
  std::optional<int64_t> max_length;
};

struct ReadOptions {
  /// Only training may bring classes that the model lacks, and prediction reads no labels.
  enum class Use : uint8_t { training, evaluation, prediction };

  Use use = Use::training;
  /// These three default to what the model has recorded.
  std::optional<std::string> text_column, label_column;
  std::optional<int64_t> max_length;
  /// This takes the place of the model's record, as for the validation data of a new head.
  std::optional<SampleFormat> format;
  /// A loss or a head that is chosen already. A head with no classes gets those of the data.
  std::optional<Loss> loss;
  std::optional<LinearHead> head;
  /// Reading that would need more bytes than this is a BudgetError.
  std::optional<int64_t> memory;
  WarningHandler on_warning;
};

struct Samples {
  /// The arrays lie in nameless files.
  Dataset data = Tensors();
  SampleFormat format;
  /// The loss that suits the data and the model, and the new head that they need, if any.
  Loss loss;
  std::optional<LinearHead> head;
  /// The number of samples that were cut to `format.max_length`.
  int64_t cut = 0;
};

/// Whether the name ends in .jsonl, .ndjson, .json, .csv or .tsv, in any letter case.
bool is_sample_file(const std::string& path);

/// Reads the rows of these files, one file after another. Texts need a model whose folder has a
/// tokenizer. A bad row is an InputError that names its file and its line.
Samples read_samples(const std::vector<std::string>& paths, const Model& model,
                     const ReadOptions& options = {});

/// Writes a CSV or TSV file with a row for each sample, from what a Predictor has returned. A
/// classifier's row has the likeliest class and each class's probability.
void save_predictions(const std::string& path, const Tensors& outputs, const Model& model);

}  // namespace taut
