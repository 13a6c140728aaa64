#pragma once

#include <cstdint>
#include <string>
#include <variant>

namespace taut {

// A loss names tensors of the model. A label or target name that the model lacks becomes a new
// input, which each batch must then hold.

/// The mean softmax cross-entropy over the labels that are not ignored; 0 if all of them are.
struct CrossEntropy {
  std::string logits;
  /// Class indices, shaped like the logits without their class axis.
  std::string labels = "labels";
  int64_t ignore_index = -100;
  /// The axis of the logits that holds the classes.
  int axis = -1;
};

/// The mean of (output - target)^2 over all elements. The two shapes must be equal.
struct MeanSquaredError {
  std::string output;
  std::string target = "target";
};

/// One of the above, or the name of a scalar tensor that the model computes itself.
using Loss = std::variant<std::string, CrossEntropy, MeanSquaredError>;

}  // namespace taut
