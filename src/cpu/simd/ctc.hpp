#pragma once

#include <cstdint>

// The CTC recursion needs the range of logarithms, but their sums are slow. So a probability
// m * 2^e, with m from 1 up to 2, is held as the one double e + (m - 1). That is as precise as its
// logarithm would be, and a few cheap instructions take it apart and put it together.

namespace taut::cpu::simd {

/// Stands for the probability 0. It is finite, so that differences of it are no NaN.
inline constexpr double impossible = -1e300;

/// Slot i holds label i, and the blank that comes before it in the direction of travel. The rows
/// are padded with `impossible` on both sides, and to whole vectors.
struct CtcStep {
  int64_t slots;
  /// Whether a path comes from the lower slots.
  bool is_forward;
  /// The step updates these rows in place.
  double *blanks, *labels;
  /// This is nonzero where a label may follow the one before with no blank between.
  const double* skips;
  /// The emissions are natural logarithms.
  const double* emissions;
  double blank_emission;
  /// If not null, this receives the label probabilities before the emissions are applied.
  double* arrivals;
};
void ctc_step(const CtcStep& step);

/// y = a * b / total, as plain numbers.
void ctc_occupancies(const double* a, const double* b, double total, int64_t slots, double* y);

/// The log-sum-exp of a frame in two terms, since a huge mask in the first would absorb the second.
struct Normalizer {
  double largest = 0, log_sum = 0;

  double operator()(double score) const { return score - largest - log_sum; }
};

/// Returns the frame's log-sum-exp. Unless y is null, it receives `scale` times the softmax.
Normalizer ctc_softmax(const float* x, int64_t count, float scale, float* y);

}  // namespace taut::cpu::simd
