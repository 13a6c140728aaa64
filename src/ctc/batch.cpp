#include "ctc/batch.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "base/sample_error.hpp"

namespace taut::ctc {

double log_add(double a, double b) {
  if (a < b) std::swap(a, b);
  // Beyond this, the smaller adds less than the last bit of 1.
  return b == -INFINITY || a - b > 40 ? a : a + std::log1p(std::exp(b - a));
}

void Frames::read(int64_t sample, int64_t frame, double* log_probabilities) const {
  const std::span<double> row(log_probabilities, classes);
  const std::byte* const first = data + offset(sample, frame) * size_of(dtype);
  if (dtype == DType::f32) {
    std::copy_n(reinterpret_cast<const float*>(first), classes, row.begin());
  } else {
    std::copy_n(reinterpret_cast<const double*>(first), classes, row.begin());
  }
  if (!are_logits) return;
  const double largest = std::ranges::max(row);
  double total = 0;
  for (double& x : row) total += std::exp(x -= largest);
  const double normalizer = std::log(total);
  for (double& x : row) x -= normalizer;
}

Frames frames_of(const TensorType& type, const void* data, const Scores& scores) {
  require<InputError>(is_float(type.dtype) && type.rank() == 3,
                      "CTC needs floating-point scores of shape [{}, classes], but they are {}",
                      scores.batch_major ? "batch, time" : "time, batch", type);
  const int64_t outer = type.shape[0], inner = type.shape[1], classes = type.shape[2];
  require<InputError>(0 <= scores.blank && scores.blank < classes,
                      "the blank is {}, but there are {} classes", scores.blank, classes);
  Frames frames = {type.dtype,
                   static_cast<const std::byte*>(data),
                   outer,
                   inner,
                   classes,
                   inner * classes,
                   classes,
                   scores.blank,
                   scores.from_logits};
  if (scores.batch_major) {
    std::swap(frames.time, frames.batch);
    std::swap(frames.time_stride, frames.batch_stride);
  }
  return frames;
}

void check_lengths(std::span<const int64_t> lengths, int64_t most, const std::string& name,
                   std::string_view unit) {
  for (int64_t sample = 0; sample < std::ssize(lengths); ++sample) {
    if (0 <= lengths[sample] && lengths[sample] <= most) continue;
    throw SampleError(fmt::format("\"{}\" gives ", name), sample,
                      fmt::format(" the length {}, but there is room for 0 to {} {}",
                                  lengths[sample], most, unit),
                      std::ssize(lengths));
  }
}

void check_targets(const Targets& targets, const Frames& frames, const TargetNames& names) {
  const auto batch = static_cast<size_t>(frames.batch);
  check_lengths({targets.input_lengths, batch}, frames.time, names.input_lengths, "frames");
  check_lengths({targets.target_lengths, batch}, targets.width, names.target_lengths, "labels");
  for (int64_t sample = 0; sample < frames.batch; ++sample) {
    for (int64_t place = 0; const int64_t label : targets.of(sample)) {
      if (label == frames.blank || label < 0 || label >= frames.classes) {
        const std::string fault =
            label == frames.blank ? "which is the blank"
                                  : fmt::format("but the classes are 0 to {}", frames.classes - 1);
        throw SampleError(fmt::format("\"{}\" gives ", names.targets), sample,
                          fmt::format(" the label {} at position {}, {}", label, place, fault),
                          frames.batch);
      }
      ++place;
    }
  }
}

void check_room(const Targets& targets, int64_t batch, std::string_view hint) {
  for (int64_t sample = 0; sample < batch; ++sample) {
    const std::span<const int64_t> labels = targets.of(sample);
    int64_t needed = std::ssize(labels);
    for (size_t i = 1; i < labels.size(); ++i) needed += labels[i] == labels[i - 1] ? 1 : 0;
    if (needed <= targets.input_lengths[sample]) continue;
    throw SampleError(fmt::format("the {} labels of ", labels.size()), sample,
                      fmt::format(" need {} frames, but it has {}{}", needed,
                                  targets.input_lengths[sample], hint),
                      batch);
  }
}

}  // namespace taut::ctc
