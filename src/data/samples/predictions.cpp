#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/atomic_file.hpp"
#include "base/elements.hpp"
#include "base/errors.hpp"
#include "data/rows/spelling.hpp"
#include "data/samples/scores.hpp"
#include "data/samples/settings.hpp"
#include "formats/data_record.hpp"
#include "formats/stored_array.hpp"

namespace taut {
namespace {

using Task = SampleFormat::Task;
using Names = std::vector<std::string>;

/// A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first.
std::string text_cell(const std::string& text) {
  const std::string_view start = without_margins(text).substr(0, 1);
  const bool is_negative_number =
      text.size() > 1 && text[0] == '-' && text.find_first_not_of("0123456789.", 1) == text.npos;
  const bool is_formula =
      (start.find_first_of("=+-@") == 0 || text.find_first_of("\t\r") == 0) && !is_negative_number;
  std::string cell = is_formula ? "'" : "";
  for (const char x : text) cell.append(x == '"' ? 2 : 1, x);
  return text.find_first_of(",;\t\r\n\"") == text.npos ? cell : '"' + cell + '"';
}

void to_probabilities(std::vector<double>& scores, bool are_logits) {
  if (scores.size() == 1) scores.insert(scores.begin(), are_logits ? 0 : 1 - scores[0]);
  if (!are_logits) return;
  const double highest = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - highest);
  for (double& score : scores) score /= sum;
}

/// Returns no names unless the scores are a classifier's.
Names classes_of(const onnx::Model& model, const std::optional<SampleFormat>& format,
                 const Scores& scores, int64_t width) {
  if (format && std::ssize(format->classes) == (format->task == Task::binary ? 2 * width : width))
    return format->classes;
  if (width == 1 || scores.are_features) return {};
  if (Names names = configured_classes(model); std::ssize(names) == width) return names;
  Names numbers;
  const bool are_classes = scores.name == "logits" || are_probabilities(model, scores);
  for (int64_t i = 0; are_classes && i < width; ++i) numbers.push_back(std::to_string(i));
  return numbers;
}

}  // namespace

void save_predictions(const std::string& path, const Tensors& outputs, const Model& model) {
  const onnx::Model& proto = ModelAccess::proto(model);
  const Scores scores = find_scores(proto, outputs.size() == 1 ? outputs.begin()->first : "");
  const auto found = outputs.find(scores.name);
  const Shape shape = found == outputs.end() ? Shape() : found->second.shape();
  require<InputError>(
      (shape.size() == 1 || (shape.size() == 2 && shape[1] > 0)) &&
          !outputs.contains(scores.name + ".lengths") && !outputs.contains(scores.name + ".shapes"),
      "\"{}\" is not one row of numbers for each sample, so a table cannot hold it\n  hint: write "
      "an npz or safetensors file.",
      scores.name);
  const int64_t width = shape.size() == 1 ? 1 : shape[1];
  const std::optional<SampleFormat> format = format_from_record(data_record_of(proto));
  const Names classes = classes_of(proto, format, scores, width);
  const bool are_logits = !are_probabilities(proto, scores);

  Names header;
  if (!classes.empty() || (format && width == 1))
    header.push_back(format ? format->label_column : SampleFormat().label_column);
  for (const std::string& name : classes) header.push_back("p_" + name);
  for (int64_t i = 0, count = header.empty() ? width : 0; i < count; ++i)
    header.push_back(fmt::format("{}_{}", scores.name, i));
  std::ranges::transform(header, header.begin(), text_cell);

  const char* const separator = lower_case(path).ends_with(".tsv") ? "\t" : ",";
  AtomicFile file(path);
  std::string text = fmt::format("{}\n", fmt::join(header, separator));
  // Outputs may lie in a file, of which this keeps only a few pages resident.
  const StoredArray stored(scores.name, found->second);
  for (int64_t sample = 0; sample < shape[0]; ++sample) {
    const Tensor row = cast(stored.slice(sample, 1), DType::f64);
    std::vector<double> values(row.values<double>().begin(), row.values<double>().end());
    if (!classes.empty()) {
      to_probabilities(values, are_logits);
      text += text_cell(classes[std::ranges::max_element(values) - values.begin()]) + separator;
    }
    text += fmt::format("{:.7g}\n", fmt::join(values, separator));
    if (text.size() > 64 << 10) file.append(std::exchange(text, {}));
  }
  file.append(text);
  file.commit();
}

}  // namespace taut
