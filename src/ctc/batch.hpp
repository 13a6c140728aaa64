#pragma once

#include <span>
#include <string>

#include "base/elements.hpp"
#include "taut/ctc.hpp"

namespace taut::ctc {

/// This hint goes under errors about lengths that have one entry for each frame.
inline constexpr std::string_view layout_hint =
    "\n  hint: batch_major, or --batch-major, says whether the scores' first axis is the batch.";

/// log(exp(a) + exp(b))
double log_add(double a, double b);

/// Scores in f32 or f64, in which the classes of each frame lie side by side.
struct Frames {
  DType dtype = DType::f32;
  const std::byte* data = nullptr;
  int64_t time = 0, batch = 0, classes = 0;
  /// The strides are counted in elements.
  int64_t time_stride = 0, batch_stride = 0;
  int64_t blank = 0;
  bool are_logits = false;

  int64_t offset(int64_t sample, int64_t frame) const {
    return frame * time_stride + sample * batch_stride;
  }
  /// Reads the log-probabilities of one frame.
  void read(int64_t sample, int64_t frame, double* log_probabilities) const;
};

/// Describes dense scores. Throws InputError unless they have three axes and the blank is a class.
Frames frames_of(const TensorType& type, const void* data, const Scores& scores);

/// Labels in rows of `width`, and the lengths of the samples.
struct Targets {
  const int64_t* labels = nullptr;
  int64_t width = 0;
  const int64_t* input_lengths = nullptr;
  const int64_t* target_lengths = nullptr;

  std::span<const int64_t> of(int64_t sample) const {
    return {labels + sample * width, static_cast<size_t>(target_lengths[sample])};
  }
};

/// The user's names for the tensors in Targets, for error messages.
struct TargetNames {
  std::string targets = "targets", input_lengths = "input_lengths",
              target_lengths = "target_lengths";
};

// These checks throw an InputError that gives the sample's index.
void check_lengths(std::span<const int64_t> lengths, int64_t most, const std::string& name,
                   std::string_view unit);
void check_targets(const Targets& targets, const Frames& frames, const TargetNames& names);
/// Each label needs a frame, and two equal ones need a blank between them.
void check_room(const Targets& targets, int64_t batch, std::string_view hint);

}  // namespace taut::ctc
