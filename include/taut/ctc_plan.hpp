#pragma once

#include <compare>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "taut/tensor.hpp"

namespace taut::ctc {

/// The largest problem that a plan for the loss serves.
struct LossProblem {
  DType dtype = DType::f32;
  int64_t batch = 0;
  int64_t max_time = 0;
  int64_t max_label_length = 0;
  /// The number of classes, including the blank.
  int64_t classes = 0;
  bool with_gradient = true;

  auto operator<=>(const LossProblem&) const = default;
};

/// The largest problem that a plan for beam search serves.
struct InferenceProblem {
  DType dtype = DType::f32;
  int64_t batch = 0;
  int64_t max_time = 0;
  int64_t classes = 0;
  int64_t beam_width = 0;

  auto operator<=>(const InferenceProblem&) const = default;
};

struct LossPlan {
  LossProblem problem;
  /// The number of samples that are processed in parallel.
  int64_t parallel_batch = 1;
  /// The number of threads for each sample, 1 or 2. Two start at opposite ends of the time axis.
  int64_t parallel_time = 1;
  /// The number of segments into which a thread cuts its frames. It keeps the table of one segment,
  /// and recomputes the others from checkpoints.
  int64_t serial_time = 1;

  auto operator<=>(const LossPlan&) const = default;
};

struct InferencePlan {
  InferenceProblem problem;
  int64_t parallel_batch = 1;

  auto operator<=>(const InferencePlan&) const = default;
};

struct PlanOptions {
  /// 0 takes OMP_NUM_THREADS, or else each physical core that the process may use.
  int threads = 0;
  /// The limit on scratch bytes. The default is 256 MiB, or the least that works if that is more.
  std::optional<int64_t> memory;
  /// Values that the plan must have, under the keys of its profile: "parallel.batch",
  /// "parallel.time", "parallel.label", "serial.batch" and "serial.time".
  std::map<std::string, int64_t> constraints;
};

class Plan;

/// Returns the plan that a cost model estimates to be fastest. If memory is short, it first takes
/// fewer samples at once, and then uses checkpoints. Throws BudgetError if nothing fits, and
/// InputError if no plan meets the constraints.
Plan plan_loss(const LossProblem& problem, const PlanOptions& options = {});
Plan plan_inference(const InferenceProblem& problem, const PlanOptions& options = {});

/// Says how the loss or a beam search is divided among threads. It changes no result beyond
/// rounding. Loss plans sort before inference plans, and the default plan is for an empty loss.
class Plan {
 public:
  Plan() = default;

  bool is_loss() const { return std::holds_alternative<LossPlan>(held_); }
  /// These accessors throw InputError if the plan is of the other kind.
  const LossPlan& loss() const;
  const InferencePlan& inference() const;

  int64_t threads() const;
  int64_t scratch_bytes() const;
  /// Returns a flat JSON object, with keys such as "params.maxTime" and "parallel.batch".
  std::string profile() const;

  auto operator<=>(const Plan&) const = default;

 private:
  friend struct PlanAccess;
  std::variant<LossPlan, InferencePlan> held_;
};

std::string to_string(const Plan& plan);
std::ostream& operator<<(std::ostream& out, const Plan& plan);

}  // namespace taut::ctc
