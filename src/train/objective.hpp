#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "taut/loss.hpp"

namespace taut {

/// How a loss reaches the tensors that it names.
struct TensorSource {
  /// Returns a tensor of the model.
  std::function<Value(const std::string& name)> existing;
  /// Returns a tensor of the model, or else a new input, which has this shape unless a batch
  /// differs.
  std::function<Value(const std::string& name, const Shape& shape)> existing_or_new;
  /// Makes a tensor of the model an output of the program.
  std::function<void(const std::string& name)> add_output;
  /// Whether the loss will be differentiated.
  bool is_training = false;
};

/// A loss and its counts, all of which are scalars.
struct Objective {
  Value loss;
  /// What the loss is a mean over, such as the labels that are not ignored; null if the same for
  /// any batch of this size, or not known.
  Value weight;
  /// How many labels are not ignored, and for how many their class has the largest logit. Null
  /// unless the loss has labels.
  Value label_count;
  Value right_count;
  /// The number of terms in the mean, if the shapes alone decide that; otherwise 0.
  int64_t terms = 0;
};

Objective add_objective(const Loss& loss, const TensorSource& tensors);

/// Returns the tensor of the model that the loss judges, or that is the loss.
std::string prediction_name(Loss loss);
/// Returns the labels or the target, and any lengths.
std::vector<std::string> truth_names(const Loss& loss);
/// Returns the tensors that the loss reads, and the `others`.
std::set<std::string> wanted_tensors(const Loss& loss, const std::vector<std::string>& others);
/// Returns whether those are real numbers, rather than classes and lengths.
bool has_real_target(const Loss& loss);

}  // namespace taut
