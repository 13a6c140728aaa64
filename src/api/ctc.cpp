#include "taut/ctc.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "base/errors.hpp"
#include "cpu/ctc_loss.hpp"
#include "cpu/ctc_search.hpp"
#include "ctc/alignment.hpp"
#include "ctc/beam_search.hpp"
#include "ctc/planner.hpp"
#include "ctc/word_scorer.hpp"

namespace taut::ctc {
namespace {

PlanOptions with_threads(PlanOptions options) {
  options.threads = cpu::Threads(options.threads).count();
  return options;
}

Ints integers(const Tensor& tensor, const std::string& name) {
  return to_ints(convert(tensor, DType::i64, name));
}

/// The user's scores in f32 or f64, aligned, with their lengths.
struct Batch {
  Batch(const Tensor& x, const std::optional<Tensor>& input_lengths, const Scores& scores)
      : values(x.dtype() == DType::f64 || !is_float(x.dtype()) ? x : cast(x, DType::f32)) {
    if (reinterpret_cast<uintptr_t>(values.data()) % size_of(values.dtype()) != 0)
      values.mutable_data();
    frames = frames_of(type_of(values), values.data(), scores);
    lengths = input_lengths ? per_sample(*input_lengths, "input_lengths")
                            : Ints(frames.batch, frames.time);
    check_lengths(lengths, frames.time, "input_lengths", "frames");
  }

  Ints per_sample(const Tensor& tensor, const std::string& name) const {
    require<InputError>(
        tensor.shape() == Shape{frames.batch},
        "\"{}\" must hold one number for each of {} samples of {} frames, but has the shape {}{}",
        name, frames.batch, frames.time, taut::to_string(tensor.shape()),
        tensor.size() == frames.time ? layout_hint : "");
    return integers(tensor, name);
  }

  Tensor values;
  Frames frames;
  Ints lengths;
};

/// A batch of scores with checked targets, in rows as long as the longest.
struct LabelledBatch : Batch {
  LabelledBatch(const Tensor& x, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const Scores& scores)
      : Batch(x, input_lengths, scores), counts(per_sample(target_lengths, "target_lengths")) {
    const Shape& shape = targets.shape();
    const bool is_padded = shape.size() == 2 && shape[0] == frames.batch;
    require<InputError>(is_padded || shape.size() == 1,
                        "\"targets\" must have a row for each of {} samples, or be one vector, but "
                        "has the shape {}",
                        frames.batch, taut::to_string(shape));
    check_lengths(counts, shape.back(), "target_lengths", "labels");
    const int64_t total = std::accumulate(counts.begin(), counts.end(), int64_t{0});
    require<InputError>(is_padded || total == targets.size(),
                        "\"target_lengths\" add up to {}, but \"targets\" has {} labels", total,
                        targets.size());

    const Ints given = integers(targets, "targets");
    width = counts.empty() ? 0 : std::ranges::max(counts);
    labels.resize(frames.batch * width);
    for (int64_t sample = 0, first = 0; sample < frames.batch;
         first += is_padded ? shape[1] : counts[sample], ++sample) {
      std::copy_n(given.begin() + first, counts[sample], labels.begin() + sample * width);
    }
    check_targets(view(), frames, {});
  }

  Targets view() const { return {labels.data(), width, lengths.data(), counts.data()}; }

  Ints counts, labels;
  int64_t width = 0;
};

/// Provides a plan's threads, from the pool of other work if that is large enough.
cpu::Threads threads_for(const Plan& plan) {
  // Counting the cores takes as long as decoding a short clip.
  if (plan.threads() == 1) return cpu::Threads(1);
  return cpu::Threads(std::max(cpu::Threads(0).count(), static_cast<int>(plan.threads())));
}

auto scratch_for(const Plan& plan) {
  return std::make_unique_for_overwrite<std::byte[]>(plan.scratch_bytes());
}

LossAndGradient compute(const Tensor& x, const LabelledBatch& batch, const LossOptions& options,
                        bool with_gradient) {
  const Frames& frames = batch.frames;
  const LossProblem problem = {x.dtype(),   frames.batch,   frames.time,
                               batch.width, frames.classes, with_gradient};
  const Plan plan = options.plan ? *options.plan : plan_loss(problem);
  require_serves(plan, problem);

  std::vector<double> weights;
  for (const int64_t count : batch.counts) {
    weights.push_back(options.reduction == Reduction::mean
                          ? 1 / static_cast<double>(frames.batch * std::max<int64_t>(count, 1))
                          : 1);
  }
  Tensor losses(frames.dtype, {frames.batch}),
      gradient = with_gradient ? Tensor(frames.dtype, x.shape()) : Tensor();
  const auto bytes = [](Tensor& tensor) { return static_cast<std::byte*>(tensor.mutable_data()); };
  const cpu::FlushDenormalsScope flush;
  cpu::run_ctc_loss({frames, batch.view(), options.zero_infinity, bytes(losses),
                     with_gradient ? bytes(gradient) : nullptr, weights.data()},
                    plan.loss(), threads_for(plan), scratch_for(plan).get());

  double total = 0;
  for (int64_t sample = 0; sample < frames.batch; ++sample)
    total += weights[sample] * Elements(losses).real(sample);
  return {options.reduction == Reduction::none ? cast(losses, x.dtype())
                                               : scalar_tensor(x.dtype(), total),
          cast(gradient, x.dtype())};
}

/// Collects each sample's exception, since one may not leave its thread.
class Failures {
 public:
  explicit Failures(int64_t samples) : by_sample_(samples) {}

  void attempt(int64_t sample, const std::function<void()>& work) try { work(); } catch (...) {
    by_sample_[sample] = std::current_exception();
  }

  void rethrow_first() const {
    for (const std::exception_ptr& failure : by_sample_) {
      if (failure) std::rethrow_exception(failure);
    }
  }

 private:
  std::vector<std::exception_ptr> by_sample_;
};

void require_path(bool is_found, int64_t sample) {
  require<InputError>(is_found, "sample {} has no possible path: its scores hold NaN or infinities",
                      sample);
}

std::vector<Path> path_of_each(const Frames& frames, const std::function<Path(int64_t)>& find) {
  std::vector<Path> paths(frames.batch);
  Failures failures(frames.batch);
  cpu::Threads(0).for_each(frames.batch, frames.time * frames.classes, [&](int64_t sample) {
    failures.attempt(sample, [&] {
      paths[sample] = find(sample);
      require_path(std::isfinite(paths[sample].log_probability), sample);
    });
  });
  failures.rethrow_first();
  return paths;
}

}  // namespace

Plan plan_loss(const LossProblem& problem, const PlanOptions& options) {
  return choose_plan(problem, with_threads(options));
}

Plan plan_inference(const InferenceProblem& problem, const PlanOptions& options) {
  return choose_plan(problem, with_threads(options));
}

Tensor loss(const Tensor& x, const Tensor& targets, const Tensor& input_lengths,
            const Tensor& target_lengths, const LossOptions& options) {
  return compute(x, {x, targets, input_lengths, target_lengths, options.scores}, options, false)
      .loss;
}

LossAndGradient loss_and_gradient(const Tensor& x, const Tensor& targets,
                                  const Tensor& input_lengths, const Tensor& target_lengths,
                                  const LossOptions& options) {
  return compute(x, {x, targets, input_lengths, target_lengths, options.scores}, options, true);
}

std::vector<std::vector<Path>> beam_search(const Tensor& x,
                                           const std::optional<Tensor>& input_lengths,
                                           const SearchOptions& options) {
  const Batch batch(x, input_lengths, options.scores);
  const Frames& frames = batch.frames;
  check_search(options);
  const Hotwords hotwords(options, frames.classes);
  const WordScorer words(options, frames.classes);
  const InferenceProblem problem = {x.dtype(), frames.batch, frames.time, frames.classes,
                                    options.beam_width};
  const Plan plan =
      options.plan ? *options.plan : plan_inference(problem, {.threads = frames.batch > 1 ? 0 : 1});
  require_serves(plan, problem);

  std::vector<std::vector<Path>> results(frames.batch);
  Failures failures(frames.batch);
  const auto find_paths = [&](BeamSearch& search, int64_t sample) {
    failures.attempt(sample, [&] {
      const int64_t length = batch.lengths[sample];
      for (const Beam& beam : search.run(sample, length, &words))
        results[sample].push_back(search.path_of(beam, sample, length));
      require_path(!results[sample].empty(), sample);
    });
  };
  cpu::search_each_sample(frames, options, hotwords, plan, threads_for(plan),
                          scratch_for(plan).get(), find_paths);
  failures.rethrow_first();
  return results;
}

std::vector<Path> greedy(const Tensor& x, const std::optional<Tensor>& input_lengths,
                         const Scores& scores) {
  const Batch batch(x, input_lengths, scores);
  return path_of_each(batch.frames, [&](int64_t sample) {
    return best_classes(batch.frames, sample, batch.lengths[sample]);
  });
}

std::vector<Path> align(const Tensor& x, const Tensor& targets, const Tensor& input_lengths,
                        const Tensor& target_lengths, const Scores& scores) {
  const LabelledBatch batch(x, targets, input_lengths, target_lengths, scores);
  check_room(batch.view(), batch.frames.batch, "");
  return path_of_each(batch.frames, [&](int64_t sample) {
    return best_alignment(batch.frames, sample, batch.lengths[sample], batch.view().of(sample));
  });
}

}  // namespace taut::ctc
