#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "formats/onnx.hpp"
#include "taut/tuning.hpp"

namespace taut {

/// The tensor that holds a model's answer, as the file declares it.
struct Scores {
  /// Whether it has a row for each position of a text, as far as the file says.
  bool is_per_token() const { return !are_features && rank.value_or(3) == 3; }
  bool is_per_sample() const { return !are_features && rank.value_or(2) <= 2; }

  std::string name;
  std::optional<int64_t> rank;
  /// The size of its last axis, or 1 if it has only the samples' axis.
  std::optional<int64_t> width;
  /// An encoder ends in features, which need a head before they are scores.
  bool are_features = false;
};

/// Describes the tensor `name`, or if that is "" the likeliest of the model's outputs.
Scores find_scores(const onnx::Model& model, const std::string& name);

/// Returns a head that follows an encoder's features, or takes the place of the last linear layer.
LinearHead new_head(const onnx::Model& model, const Scores& scores, int64_t classes);

/// Whether the model ends in a softmax or a sigmoid.
bool are_probabilities(const onnx::Model& model, const Scores& scores);

}  // namespace taut
