#include "ctc/planner.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/errors.hpp"
#include "base/types.hpp"

namespace taut::ctc {
namespace {

constexpr int64_t default_memory = 256 << 20;

// These are rough counts of processor cycles.
constexpr double cycles_per_barrier = 8000;
constexpr double cycles_per_frame = 80, cycles_per_label = 4, cycles_per_class = 1,
                 cycles_per_beam = 300;

double cycles_of(const InferencePlan& plan) {
  const InferenceProblem& problem = plan.problem;
  const double frame = cycles_per_beam * static_cast<double>(problem.beam_width) +
                       cycles_per_class * static_cast<double>(problem.classes);
  return frame *
             static_cast<double>(problem.max_time * ceil_div(problem.batch, plan.parallel_batch)) +
         (plan.parallel_batch > 1 ? cycles_per_barrier : 0);
}

void require_problem(DType dtype, std::initializer_list<int64_t> sizes) {
  require<InputError>(is_float(dtype), "CTC needs floating-point scores, not {}", dtype);
  for (const int64_t size : sizes) {
    require<InputError>(0 <= size && size <= INT32_MAX,
                        "the size {} of a CTC problem is out of range", size);
  }
}

/// Keeps the best of the plans that it is shown.
class Choice {
 public:
  Choice(std::string_view kind, const PlanOptions& options) : kind_(kind), options_(options) {
    std::vector<std::string> keys;
    for (const auto& split : splits_of(Plan())) keys.push_back(split.first);
    for (const auto& [key, value] : options.constraints) {
      require<InputError>(std::ranges::count(keys, key) > 0,
                          "there is no constraint \"{}\"; there are {}", key, quoted_list(keys));
    }
    require<InputError>(options.memory.value_or(0) >= 0, "memory must not be negative");
  }

  void consider(const Plan& plan, bool recomputes, double cycles) {
    for (const auto& [key, value] : splits_of(plan)) {
      if (options_.constraints.contains(key) && options_.constraints.at(key) != value) return;
    }
    const int64_t bytes = plan.scratch_bytes();
    if (!smallest_ || bytes < smallest_->scratch_bytes()) smallest_ = plan;
    const Cost cost = {recomputes, cycles, bytes, plan.threads()};
    if (bytes <= options_.memory.value_or(default_memory) && (!best_ || cost < best_cost_)) {
      best_ = plan;
      best_cost_ = cost;
    }
  }

  Plan best() const {
    if (best_) return *best_;
    require<InputError>(smallest_.has_value(),
                        "no CTC {} plan meets the constraints\n  hint: parallel.label is 1, "
                        "parallel.time at most 2, and they and parallel.batch share {} thread(s).",
                        kind_, options_.threads);
    if (!options_.memory) return *smallest_;
    const int64_t least = smallest_->scratch_bytes();
    throw BudgetError(fmt::format("no CTC {} plan fits in {} bytes; the smallest needs {}", kind_,
                                  *options_.memory, least),
                      least);
  }

 private:
  using Cost = std::tuple<bool, double, int64_t, int64_t>;

  std::string_view kind_;
  const PlanOptions& options_;
  std::optional<Plan> best_, smallest_;
  Cost best_cost_;
};

/// Returns the numbers of segments to try. Past the square root of the frames, more segments take
/// more memory again.
Ints segment_counts(int64_t frames, const PlanOptions& options) {
  Ints counts = {1};
  while (counts.back() * counts.back() < frames) counts.push_back(counts.back() + 1);
  const auto wanted = options.constraints.find("serial.time");
  if (wanted != options.constraints.end() && 1 < wanted->second && wanted->second <= frames)
    counts.push_back(wanted->second);
  return counts;
}

}  // namespace

double cycles_of(const LossPlan& plan) {
  const LossProblem& problem = plan.problem;
  const auto segments = static_cast<double>(plan.serial_time);
  const double passes = problem.with_gradient ? 2.5 + (segments - 1) / segments : 1;
  const double frame = passes * (cycles_per_frame +
                                 cycles_per_label * static_cast<double>(problem.max_label_length)) +
                       cycles_per_class * static_cast<double>(problem.classes);
  const double sample =
      frame * static_cast<double>(ceil_div(problem.max_time, plan.parallel_time)) +
      (plan.parallel_time > 1 ? 2 * cycles_per_barrier : 0);
  return sample * static_cast<double>(ceil_div(problem.batch, plan.parallel_batch)) +
         (plan.parallel_batch > 1 ? cycles_per_barrier : 0);
}

int64_t least_scratch_bytes(const LossProblem& problem) {
  int64_t least = INT64_MAX;
  for (const int64_t segments : segment_counts(problem.with_gradient ? problem.max_time : 0, {}))
    least = std::min(least, PlanAccess::wrap(LossPlan{problem, 1, 1, segments}).scratch_bytes());
  return least;
}

Plan choose_plan(const LossProblem& problem, const PlanOptions& options) {
  require_problem(problem.dtype,
                  {problem.batch, problem.max_time, problem.max_label_length, problem.classes});
  Choice choice("loss", options);
  for (int64_t time = 1; time <= std::clamp<int64_t>(problem.max_time, 1, 2); ++time) {
    const Ints counts =
        segment_counts(problem.with_gradient ? ceil_div(problem.max_time, time) : 0, options);
    for (int64_t batch = 1;
         batch <= std::max<int64_t>(problem.batch, 1) && batch * time <= options.threads; ++batch) {
      for (const int64_t segments : counts) {
        const LossPlan plan = {problem, batch, time, segments};
        choice.consider(PlanAccess::wrap(plan), segments > 1, cycles_of(plan));
      }
    }
  }
  return choice.best();
}

Plan choose_plan(const InferenceProblem& problem, const PlanOptions& options) {
  require_problem(problem.dtype, {problem.batch, problem.max_time, problem.classes});
  require<InputError>(
      0 < problem.beam_width && problem.beam_width <= INT32_MAX / (problem.max_time + 1),
      "beam_width must be from 1 to {} for {} frames, but is {}",
      INT32_MAX / (problem.max_time + 1), problem.max_time, problem.beam_width);
  Choice choice("inference", options);
  for (int64_t batch = 1; batch <= std::clamp<int64_t>(problem.batch, 1, options.threads);
       ++batch) {
    const InferencePlan plan = {problem, batch};
    choice.consider(PlanAccess::wrap(plan), false, cycles_of(plan));
  }
  return choice.best();
}

void require_serves(const Plan& plan, const LossProblem& problem) {
  const LossProblem& most = plan.loss().problem;
  require<InputError>(most.with_gradient || !problem.with_gradient,
                      "the plan is for a loss without its gradient");
  require<InputError>(problem.dtype == most.dtype && problem.classes == most.classes &&
                          problem.batch <= most.batch && problem.max_time <= most.max_time &&
                          problem.max_label_length <= most.max_label_length,
                      "the plan is for {} and {} classes, with up to {} samples, {} frames and {} "
                      "labels; but the data "
                      "have {} and {} classes, with {} samples, {} frames and {} labels",
                      most.dtype, most.classes, most.batch, most.max_time, most.max_label_length,
                      problem.dtype, problem.classes, problem.batch, problem.max_time,
                      problem.max_label_length);
}

void require_serves(const Plan& plan, const InferenceProblem& problem) {
  const InferenceProblem& most = plan.inference().problem;
  require<InputError>(problem.dtype == most.dtype && problem.classes == most.classes &&
                          problem.batch <= most.batch && problem.max_time <= most.max_time &&
                          problem.beam_width <= most.beam_width,
                      "the plan is for {} and {} classes, with up to {} samples, {} frames and {} "
                      "beams; but the search "
                      "has {} and {} classes, with {} samples, {} frames and {} beams",
                      most.dtype, most.classes, most.batch, most.max_time, most.beam_width,
                      problem.dtype, problem.classes, problem.batch, problem.max_time,
                      problem.beam_width);
}

}  // namespace taut::ctc
