#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "taut/table.hpp"

namespace taut {

// A loss names tensors of the model, and its first member is the tensor that it judges. A label or
// target name that the model lacks becomes a new input, which each batch must then hold.

/// The mean softmax cross-entropy over the labels that are not ignored; 0 if all of them are.
struct CrossEntropy {
  /// If the model ends in a softmax, the loss is taken of the logits before it.
  std::string logits;
  /// The labels are shaped like the logits without their class axis.
  std::string labels = "labels";
  int64_t ignore_index = -100;
  int axis = -1;
  /// With class weights, the mean is weighted by the labels' classes.
  std::vector<double> class_weights;
  double label_smoothing = 0;
  /// If this is not set, nothing is shifted, but a causal model whose labels repeat its input is
  /// refused. Labels are shifted along their last axis.
  std::optional<bool> shift;
  bool operator==(const CrossEntropy&) const = default;
};

/// The mean of (output - target)^2 over all elements. The two shapes must be equal.
struct MeanSquaredError {
  std::string output;
  std::string target = "target";
  bool operator==(const MeanSquaredError&) const = default;
};

/// The mean of |output - target| over all elements. The two shapes must be equal.
struct L1 {
  std::string output;
  std::string target = "target";
  bool operator==(const L1&) const = default;
};

/// The mean over all elements, for targets from 0 to 1 that are shaped like the logits.
struct BinaryCrossEntropy {
  std::string logits;
  std::string target = "target";
  /// The weight of a positive target: one number, one for each class of the last axis, or none.
  std::vector<double> class_weights;
  double label_smoothing = 0;
  bool from_logits = true;
  bool operator==(const BinaryCrossEntropy&) const = default;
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
  std::string input_lengths = "input_lengths";
  std::string target_lengths = "target_lengths";
  int64_t blank = 0;
  Reduction reduction = Reduction::mean;
  bool zero_infinity = false;
  /// Unless it is false, the scores get a log-softmax, which leaves log-probabilities as they are.
  /// The probabilities of a final softmax are recognised in any case.
  std::optional<bool> from_logits;
  bool batch_major = false;
  std::optional<int64_t> memory;
  bool operator==(const CTC&) const = default;
};

/// One of the above, or the name of a scalar tensor that the model computes itself.
using Loss = std::variant<std::string, CrossEntropy, MeanSquaredError, L1, BinaryCrossEntropy, CTC>;

namespace table {

inline Choices choices(const Loss&) {
  return {"", "cross_entropy", "mse", "l1", "binary_cross_entropy", "ctc"};
}
inline Choices choices(CTC::Reduction) { return {"mean", "sum"}; }

void list_fields(CrossEntropy& x, auto field) {
  field(x.logits, "logits", "The scores; by default the model's output", {.value = "TENSOR"});
  field(x.labels, "labels", "The class indices", {.value = "TENSOR"});
  field(x.ignore_index, "ignore_index", "A label that does not count");
  field(x.axis, "axis", "The axis of the scores that holds the classes", {.flag = "class-axis"});
  field(x.class_weights, "class_weights", "One weight for each class");
  field(x.label_smoothing, "label_smoothing", "The share of a label to spread over all classes");
  field(x.shift, "shift", "Score each position against the next label");
}

void list_distance(auto& x, auto field) {
  field(x.output, "output", "The estimate; by default the model's output",
        {.flag = "prediction", .value = "TENSOR"});
  field(x.target, "target", "The true values", {.value = "TENSOR"});
}
void list_fields(MeanSquaredError& x, auto field) { list_distance(x, field); }
void list_fields(L1& x, auto field) { list_distance(x, field); }

void list_fields(BinaryCrossEntropy& x, auto field) {
  field(x.logits, "logits", "The scores");
  field(x.target, "target", "The true values");
  field(x.class_weights, "class_weights", "The weights of positive targets");
  field(x.label_smoothing, "label_smoothing", "Move each target this share of the way to 0.5");
  field(x.from_logits, "from_logits", "False for probabilities that no final sigmoid makes",
        {.flag = no_flag});
}

void list_fields(CTC& x, auto field) {
  field(x.log_probs, "log_probs", "The scores", {.flag = "logits"});
  field(x.targets, "targets", "A row of labels for each sample", {.value = "TENSOR"});
  field(x.blank, "blank", "The class that stands for no label");
  field(OptionalInput{x.input_lengths}, "input_lengths", "Each sample's frames; empty for all");
  field(OptionalInput{x.target_lengths}, "target_lengths",
        "Each sample's number of labels; empty if the padding is negative");
  field(x.reduction, "reduction", "How the samples' losses are combined");
  field(x.zero_infinity, "zero_infinity", "Count a sample with too few frames as 0, not an error");
  field(x.from_logits, "from_logits", "Whether to take a log-softmax", {.flag = no_flag});
  field(x.batch_major, "batch_major", "The scores are [batch, time, classes]");
  field(Bytes{x.memory}, "memory", "The most scratch, as for ctc::plan_loss", {.flag = no_flag});
}

}  // namespace table

/// Returns the name of the tensor that the loss judges, or that is the loss.
inline std::string& prediction_of(Loss& loss) {
  const auto first_member = []<class Kind>(Kind& kind) {
    std::string* name = nullptr;
    const auto note = [&]<class T>(T& member, const table::Option& /*option*/) {
      if constexpr (std::is_same_v<T, std::string>) name = name ? name : &member;
    };
    if constexpr (std::is_same_v<Kind, std::string>) {
      name = &kind;
    } else {
      table::for_each_option(kind, note);
    }
    return name;
  };
  return *std::visit(first_member, loss);
}

}  // namespace taut
