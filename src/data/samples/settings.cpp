#include "data/samples/settings.hpp"

#include <algorithm>
#include <array>

#include "formats/data_record.hpp"
#include "formats/folders/settings_file.hpp"
#include "formats/limits.hpp"

namespace taut {
namespace {

using Names = std::vector<std::string>;

constexpr std::array<std::string_view, 4> task_names = {"next_token", "classification", "binary",
                                                        "regression"};

/// Some tokenizers' settings run to megabytes, for their lists of added tokens.
bool is_small(const onnx::Model& model, const std::string& name) {
  return has_file(model, name) && model.folder->files.at(name).byte_size() <= max_settings_bytes;
}

}  // namespace

std::string record_of(const SampleFormat& format) {
  nlohmann::json values = {{"task", task_names.at(static_cast<size_t>(format.task))},
                           {"text_column", format.text_column},
                           {"label_column", format.label_column},
                           {"feature_columns", format.feature_columns},
                           {"classes", format.classes}};
  if (format.max_length) values["max_length"] = *format.max_length;
  std::string record = values.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
  require<InputError>(std::ssize(record) <= max_settings_bytes,
                      "the names of the columns and the classes take more than {} bytes",
                      max_settings_bytes);
  return record;
}

std::optional<SampleFormat> format_from_record(const std::string& record) {
  if (record.empty()) return std::nullopt;
  const JsonFile file(record, data_record_file);
  const auto* const task = std::ranges::find(task_names, file.get<std::string>("task"));
  if (task == task_names.end()) file.refuse("task");
  SampleFormat format = {static_cast<SampleFormat::Task>(task - task_names.begin())};
  format.text_column = file.get<std::string>("text_column", format.text_column);
  format.label_column = file.get<std::string>("label_column", format.label_column);
  format.feature_columns = file.get<Names>("feature_columns", Names());
  format.classes = file.get<Names>("classes", Names());
  if (file.has("max_length")) format.max_length = file.size("max_length");
  return format;
}

Names configured_classes(const onnx::Model& model) {
  const JsonFile labels = settings_file(model, "config.json").section("id2label");
  Names names;
  for (size_t i = 0; i < labels.values().size(); ++i) {
    const auto& name = names.emplace_back(labels.get<std::string>(std::to_string(i), ""));
    // transformers makes up such names for a head that nobody has named.
    if (name.empty() || name == fmt::format("LABEL_{}", i)) return {};
  }
  return names;
}

std::optional<int64_t> configured_length(const onnx::Model& model) {
  // A tokenizer with no limit states a vast one.
  constexpr double no_limit = 1e9;
  const JsonFile config = settings_file(model, "config.json");
  double most = std::min(config.positive("max_position_embeddings", no_limit),
                         config.positive("n_positions", no_limit));
  // These count their positions from behind the padding's id.
  const auto type = config.get<std::string>("model_type", "");
  if (most < no_limit && (type.ends_with("roberta") || type == "camembert" || type == "mpnet"))
    most -= 2;
  if (const std::string name = "tokenizer_config.json"; is_small(model, name))
    most = std::min(most, settings_file(model, name).positive("model_max_length", no_limit));
  return most < no_limit ? std::optional(static_cast<int64_t>(most)) : std::nullopt;
}

}  // namespace taut
