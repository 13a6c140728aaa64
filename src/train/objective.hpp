#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ir/graph.hpp"
#include "taut/loss.hpp"

namespace taut {

/// How a loss reaches the tensors that it names.
struct TensorSource {
  /// A tensor of the model.
  std::function<Value(const std::string& name)> existing;
  /// A tensor of the model, or else a new input, which has this shape unless a batch gives another.
  std::function<Value(const std::string& name, const Shape& shape)> existing_or_new;
  /// Makes a tensor of the model an output of the program.
  std::function<void(const std::string& name)> add_output;
};

/// Scalars. The last two are null unless the loss has labels.
struct Objective {
  Value loss;
  /// How many labels are not ignored, and the share of those whose class has the largest logit.
  Value label_count;
  Value accuracy;
};

Objective add_objective(const Loss& loss, const TensorSource& tensors);

/// The tensor of the model that the loss judges, or that is the loss.
const std::string& prediction_name(const Loss& loss);
/// The labels or the target, if it has any.
std::optional<std::string> truth_name(const Loss& loss);

}  // namespace taut
