#pragma once

#include "ctc/beam_search.hpp"
#include "ir/graph.hpp"

// The scores x are [time, batch, classes] in f32 or f64. All integers are i64.

namespace taut {

/// Passes (targets [batch, labels], input lengths, target lengths) on, and refuses any that is out
/// of range.
struct CheckTargets {
  static constexpr std::string_view name = "check_targets";
  int64_t frames = 0, classes = 0, blank = 0;
  /// Also refuses a sample with too few frames for its labels.
  bool needs_room = false;
  ctc::TargetNames names;

  Fields fields() {
    return {{"frames", &frames},
            {"classes", &classes},
            {"blank", &blank},
            {"needs_room", &needs_room},
            {"targets", &names.targets},
            {"input_lengths", &names.input_lengths},
            {"target_lengths", &names.target_lengths}};
  }
  Types infer(const TensorType& targets, const TensorType& input_lengths,
              const TensorType& target_lengths) const;
  void evaluate(const Evaluation& op) const;
};

/// (x, targets, input lengths, target lengths) -> each sample's loss, and if need be its gradient,
/// which is cheapest to find at the same time.
struct CtcLoss {
  static constexpr std::string_view name = "ctc_loss";
  int64_t blank = 0;
  bool from_logits = false, zero_infinity = false, with_gradient = false;
  /// The most bytes of scratch, or -1 for the planner's default.
  int64_t memory = -1;

  Fields fields() {
    return {{"blank", &blank},
            {"from_logits", &from_logits},
            {"zero_infinity", &zero_infinity},
            {"with_gradient", &with_gradient},
            {"memory", &memory}};
  }
  Types infer(const TensorType& x, const TensorType& targets, const TensorType& input_lengths,
              const TensorType& target_lengths) const;
  Gradients gradient(const Backward& op) const;
  void evaluate(const Evaluation& op) const;

  /// Returns the sizes that the planner needs, for a node of this op.
  ctc::LossProblem problem(const Node& node) const;
  /// Returns the fastest plan for that node within `memory`.
  ctc::Plan plan(const Node& node, int threads) const;
};

/// (log-probabilities, lengths) -> (scores [batch, paths], lengths, labels [batch, paths, time])
///
/// Labels are padded with 0, and a missing path has the score -inf.
struct CtcSearch {
  static constexpr std::string_view name = "ctc_search";
  int64_t blank = 0, beam_width = 100, top_paths = 1;

  Fields fields() {
    return {{"blank", &blank}, {"beam_width", &beam_width}, {"top_paths", &top_paths}};
  }
  Types infer(const TensorType& x, const TensorType& lengths) const;
  Gradients gradient(const Backward&) const { return {}; }
  void evaluate(const Evaluation& op) const;

  ctc::SearchOptions options() const { return {{blank}, beam_width, top_paths}; }
  /// Searches one sample, and writes its part of the results.
  void decode(ctc::BeamSearch& search, int64_t sample, int64_t length, int64_t time,
              const MutableElements& scores, int64_t* lengths, int64_t* labels) const;
};

struct CtcOperands {
  Value x, targets, input_lengths, target_lengths;
};

/// Takes any floating-point and integer types, and checks the targets. Returns the reduced loss,
/// and then the gradient of each sample's own if the op has one.
Values ctc_loss(const CtcLoss& op, const CtcOperands& operands, ctc::Reduction reduction,
                bool needs_room = false);

}  // namespace taut
