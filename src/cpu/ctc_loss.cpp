// Alpha runs forwards through a sample and beta backwards, by the same recursion. A worker first
// takes one of them through its own frames, and keeps a table. Where alpha and beta meet, they give
// the loss. The worker then takes the other one across its frames, which with the table gives the
// gradient. With one worker for a sample, all frames are alpha's; with two, each has half.

#include "cpu/ctc_loss.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "cpu/simd/ctc.hpp"
#include "ctc/scratch.hpp"

namespace taut::cpu {
namespace {

using ctc::row_padding;
using simd::impossible;
using simd::Normalizer;

double logarithm_of(double packed) {
  const double exponent = std::floor(packed);
  return packed < impossible / 2 ? -INFINITY
                                 : exponent * std::numbers::ln2 + std::log1p(packed - exponent);
}

double packed_from(double logarithm) {
  const double binary = logarithm * std::numbers::log2e, exponent = std::floor(binary);
  return exponent + (std::exp2(binary - exponent) - 1);
}

Normalizer softmax(const float* x, int64_t count, double scale, float* y) {
  return simd::ctc_softmax(x, count, static_cast<float>(scale), y);
}

Normalizer softmax(const double* x, int64_t count, double scale, double* y) {
  const double largest = *std::max_element(x, x + count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += std::exp(x[i] - largest);
  for (int64_t i = 0; y && i < count; ++i) y[i] = std::exp(x[i] - largest) * (scale / sum);
  return {largest, std::log(sum)};
}

/// One direction of one sample. Label i lies in slot i + 1.
template <class Real>
class CtcWorker {
 public:
  /// `index` counts the workers of the whole plan.
  CtcWorker(const CtcJob& job, const ctc::LossPlan& plan, std::byte* scratch, int64_t index,
            int64_t sample)
      : job_(job),
        memory_(plan, scratch + index * ctc::LossScratch(plan, nullptr).bytes),
        sample_(sample),
        labels_(job.targets.of(sample)),
        slots_(std::ssize(labels_) + 2),
        length_(job.targets.input_lengths[sample]),
        is_forward_(index % plan.parallel_time == 0),
        own_frames_(is_forward_ ? ceil_div(length_, plan.parallel_time) : length_ / 2),
        weight_(job.weights ? job.weights[sample] : 1) {}

  const double* state_at_meeting() const { return memory_.own_state; }

  void run_own_frames() {
    start(memory_.own_state, is_forward_);
    mark_skips(memory_.own_skips, is_forward_);
    std::fill_n(memory_.emissions, memory_.row_size, impossible);
    bool is_valid = true;
    for (int64_t step = 0; step < own_frames_; ++step) {
      const Normalizer normalizer = begin_frame(frame_at(step));
      const bool is_kept = job_.gradient && step >= last_segment() * memory_.segment;
      if (job_.gradient) kept_normalizer(step) = normalizer;
      if (job_.gradient && !is_kept && step % memory_.segment == 0) {
        std::copy_n(memory_.own_state, 2 * memory_.row_size, checkpoint(step / memory_.segment));
      }
      is_valid &=
          advance(memory_.own_state, true, step, normalizer, is_kept ? table_row(step) : nullptr);
    }
    // The packed form would lose a NaN, so a NaN in the padding records it.
    if (!is_valid) memory_.own_state[0] = NAN;
  }

  /// `partner` is the other direction's state at the meeting, or null if that has not moved.
  void finish(const double* partner) {
    double* const crossing = memory_.crossing_state;
    partner ? void(std::copy_n(partner, 2 * memory_.row_size, crossing)) : start(crossing, false);
    const double total = is_forward_ ? total_where(memory_.own_state, crossing)
                                     : total_where(crossing, memory_.own_state);
    const bool is_dropped = static_cast<Real>(total) == -INFINITY && job_.zero_infinity;
    if (is_forward_)
      reinterpret_cast<Real*>(job_.losses)[sample_] = static_cast<Real>(is_dropped ? 0 : 0 - total);
    if (!job_.gradient) return;

    for (int64_t frame = length_; is_forward_ && frame < job_.frames.time; ++frame)
      fill_gradient(frame, 0);
    if (std::isfinite(static_cast<Real>(total))) return cross_own_frames(packed_from(total));
    for (int64_t step = 0; step < own_frames_; ++step)
      fill_gradient(frame_at(step), is_dropped ? 0 : NAN);
  }

 private:
  int64_t frame_at(int64_t step) const { return is_forward_ ? step : length_ - 1 - step; }
  int64_t last_segment() const { return (own_frames_ - 1) / memory_.segment; }
  double* checkpoint(int64_t segment) const {
    return memory_.checkpoints + 2 * segment * memory_.row_size;
  }
  double* table_row(int64_t step) const {
    return memory_.table + step % memory_.segment * memory_.row_size;
  }
  Normalizer& kept_normalizer(int64_t step) const {
    return reinterpret_cast<Normalizer*>(memory_.normalizers)[step];
  }
  const Real* scores(int64_t frame) const {
    return reinterpret_cast<const Real*>(job_.frames.data) + job_.frames.offset(sample_, frame);
  }
  Real* gradient(int64_t frame) const {
    return job_.gradient
               ? reinterpret_cast<Real*>(job_.gradient) + job_.frames.offset(sample_, frame)
               : nullptr;
  }
  void fill_gradient(int64_t frame, Real value) const {
    std::fill_n(gradient(frame), job_.frames.classes, value);
  }
  /// Whether a path may go straight between the labels in this slot and the next.
  bool can_skip(int64_t slot) const {
    return slot > 0 && slot + 2 < slots_ && labels_[slot - 1] != labels_[slot];
  }

  /// Before any frame, all paths stand on the first blank.
  void start(double* state, bool is_forward) const {
    std::fill_n(state, 2 * memory_.row_size, impossible);
    state[row_padding + (is_forward ? 1 : slots_ - 2)] = 0;
  }

  void mark_skips(double* skips, bool is_forward) const {
    for (int64_t slot = 0; slot < memory_.row_size; ++slot)
      skips[slot] = can_skip(is_forward ? slot - 1 : slot) ? 1 : 0;
  }

  /// Starts the frame's gradient with the softmax's share.
  Normalizer begin_frame(int64_t frame) const {
    if (job_.frames.are_logits)
      return softmax(scores(frame), job_.frames.classes, weight_, gradient(frame));
    if (job_.gradient) fill_gradient(frame, 0);
    return {};
  }

  /// Returns whether all that it read was a log-probability, rather than NaN or +inf.
  bool advance(double* state, bool is_own, int64_t step, Normalizer normalizer,
               double* arrivals) const {
    const Real* const x = scores(frame_at(step));
    const double blank = normalizer(x[job_.frames.blank]);
    bool is_valid = blank < INFINITY;
    for (double* emission = memory_.emissions + 1; const int64_t label : labels_) {
      is_valid &= (*emission++ = normalizer(x[label])) < INFINITY;
    }
    simd::ctc_step(
        {slots_, is_own == is_forward_, state + row_padding, state + memory_.row_size + row_padding,
         is_own ? memory_.own_skips : memory_.crossing_skips, memory_.emissions, blank, arrivals});
    return is_valid;
  }

  /// The log of the sum over all ways from a state of alpha to one of beta in the next frame.
  double total_where(const double* alpha, const double* beta) const {
    if (std::isnan(alpha[0]) || std::isnan(beta[0])) return NAN;
    const auto blank = [](const double* state, int64_t slot) {
      return logarithm_of(state[row_padding + slot]);
    };
    const auto label = [&](const double* state, int64_t slot) {
      return blank(state + memory_.row_size, slot);
    };
    double total = -INFINITY;
    for (int64_t slot = 1; slot < slots_; ++slot) {
      const double from_blank = ctc::log_add(blank(beta, slot - 1), label(beta, slot));
      double from_label = ctc::log_add(label(beta, slot), blank(beta, slot));
      if (can_skip(slot)) from_label = ctc::log_add(from_label, label(beta, slot + 1));
      total = ctc::log_add(
          total, ctc::log_add(blank(alpha, slot) + from_blank, label(alpha, slot) + from_label));
    }
    return total;
  }

  void replay(int64_t segment) const {
    std::copy_n(checkpoint(segment), 2 * memory_.row_size, memory_.replayed_state);
    for (int64_t step = segment * memory_.segment; step < (segment + 1) * memory_.segment; ++step) {
      advance(memory_.replayed_state, true, step, kept_normalizer(step), table_row(step));
    }
  }

  void cross_own_frames(double total) const {
    mark_skips(memory_.crossing_skips, !is_forward_);
    double* const state = memory_.crossing_state;
    for (int64_t step = own_frames_; step-- > 0;) {
      if (step + 1 < own_frames_ && (step + 1) % memory_.segment == 0)
        replay(step / memory_.segment);
      advance(state, false, step, kept_normalizer(step), nullptr);
      simd::ctc_occupancies(table_row(step), state + memory_.row_size + row_padding, total, slots_,
                            memory_.occupancies);
      // A path that is on no label is on a blank.
      Real* const row = gradient(frame_at(step));
      double on_blank = 1;
      for (const double* occupancy = memory_.occupancies + 1; const int64_t label : labels_) {
        row[label] -= static_cast<Real>(weight_ * *occupancy);
        on_blank -= *occupancy++;
      }
      row[job_.frames.blank] -= static_cast<Real>(weight_ * std::max(on_blank, 0.0));
    }
  }

  const CtcJob& job_;
  ctc::LossScratch memory_;
  int64_t sample_;
  std::span<const int64_t> labels_;
  int64_t slots_, length_;
  bool is_forward_;
  int64_t own_frames_;
  double weight_;
};

template <class Real>
void run_plan(const CtcJob& job, const ctc::LossPlan& plan, const Threads& threads,
              std::byte* scratch) {
  const int64_t batch = job.frames.batch, block = ceil_div(batch, plan.parallel_batch);
  const auto worker = [&](int64_t index, int64_t sample) {
    return CtcWorker<Real>(job, plan, scratch, index, sample);
  };
  if (plan.parallel_time == 1) {
    return threads.each_alone(plan.parallel_batch, [&](int64_t index) {
      for (int64_t sample = index * block; sample < std::min((index + 1) * block, batch);
           ++sample) {
        CtcWorker<Real> alone = worker(index, sample);
        alone.run_own_frames();
        alone.finish(nullptr);
      }
    });
  }
  for (int64_t turn = 0; turn < block; ++turn) {
    for (const bool have_met : {false, true}) {
      threads.each_alone(2 * plan.parallel_batch, [&](int64_t index) {
        const int64_t sample = index / 2 * block + turn;
        if (sample >= batch) return;
        if (!have_met) return worker(index, sample).run_own_frames();
        worker(index, sample).finish(worker(index ^ 1, sample).state_at_meeting());
      });
    }
  }
}

}  // namespace

void run_ctc_loss(const CtcJob& job, const ctc::LossPlan& plan, const Threads& threads,
                  std::byte* scratch) {
  (job.frames.dtype == DType::f32 ? run_plan<float> : run_plan<double>)(job, plan, threads,
                                                                        scratch);
}

}  // namespace taut::cpu
