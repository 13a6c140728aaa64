#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace taut {

// A loss names tensors of the model. A label or target name that the model lacks becomes a new
// input, which each batch must then hold.

/// The mean softmax cross-entropy over the labels that are not ignored; 0 if all of them are.
struct CrossEntropy {
  /// If the model ends in a softmax, the loss is taken of the logits before it.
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
  /// Scores each position against the next label, along the labels' last axis. If it is not
  /// set, nothing is shifted, but a causal model whose labels repeat its input is refused.
  std::optional<bool> shift;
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
  /// False for probabilities. Those of a final sigmoid are recognised in any case.
  bool from_logits = true;
};

/// Connectionist temporal classification: the mean over the batch of each sample's negative
/// log-likelihood, divided by its number of labels or by 1.
struct CTC {
  /// `sum` adds up the samples' negative log-likelihoods instead.
  enum class Reduction : uint8_t { mean, sum };

  /// [time, batch, classes]
  std::string log_probs;
  /// [batch, labels], padded with anything.
  std::string targets = "targets";
  /// If it is "", each sample has all frames.
  std::string input_lengths = "input_lengths";
  /// If it is "", the targets are padded with negative numbers.
  std::string target_lengths = "target_lengths";
  int64_t blank = 0;
  Reduction reduction = Reduction::mean;
  /// A sample with too few frames for its labels counts as 0. Otherwise a step refuses it.
  bool zero_infinity = false;
  /// Unless it is false, the scores get a log-softmax, which leaves log-probabilities as they are.
  /// The probabilities of a final softmax are recognised in any case.
  std::optional<bool> from_logits;
  /// The scores are [batch, time, classes].
  bool batch_major = false;
  /// The most bytes of scratch, as for ctc::plan_loss.
  std::optional<int64_t> memory;
};

/// One of the above, or the name of a scalar tensor that the model computes itself.
using Loss = std::variant<std::string, CrossEntropy, MeanSquaredError, L1, BinaryCrossEntropy, CTC>;

}  // namespace taut
