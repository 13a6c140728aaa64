#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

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
  /// One for each class, or none. The mean is then weighted by the labels' classes.
  std::vector<double> class_weights;
  /// The share of each label that is spread evenly over all classes.
  double label_smoothing = 0;
  /// Scores each position against the next label, along the labels' last axis.
  bool shift = false;
};

/// The mean of (output - target)^2 over all elements. The two shapes must be equal.
struct MeanSquaredError {
  std::string output;
  std::string target = "target";
};

/// The mean of |output - target| over all elements. The two shapes must be equal.
struct L1 {
  std::string output;
  std::string target = "target";
};

/// The mean over all elements, for targets from 0 to 1 that are shaped like the logits.
struct BinaryCrossEntropy {
  std::string logits;
  std::string target = "target";
  /// The weight of a positive target: one number, one for each class of the last axis, or none.
  std::vector<double> class_weights;
  /// Moves each target this share of the way to 0.5.
  double label_smoothing = 0;
  /// False if the model ends in a sigmoid, and so gives probabilities.
  bool from_logits = true;
};

/// One of the above, or the name of a scalar tensor that the model computes itself.
using Loss = std::variant<std::string, CrossEntropy, MeanSquaredError, L1, BinaryCrossEntropy>;

}  // namespace taut
